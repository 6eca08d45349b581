/* Whether keyd can use its holder, for /healthz. One thread at a time. */
#pragma once

#include "backends/backend.h"

/* Asks the holder now. One that is frozen costs two seconds once, and no time while it stays so. */
bool kw_health_probe(kw_backend *backend);

/* False while a question is still unanswered, and the backend must not be closed. */
bool kw_health_is_idle(void);
