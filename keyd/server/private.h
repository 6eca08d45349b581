/* `keyd --private NAME=VALUE...`: the keyd that an application starts for itself. */
#pragma once

#include "core/base/status.h"

/* Detaches, and serves the socket on standard input until it closes. `words` ends with NULL. */
kw_status kw_private_run(char **words);
