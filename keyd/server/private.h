/* `keyd --private NAME=VALUE...`: the keyd that an application starts for itself. */
#pragma once

#include "core/base/status.h"

/*
 * Detaches, and serves the socket on standard input and all that come through the door, until the
 * last process that has either is gone. `words` ends with NULL.
 */
kw_status kw_private_run(char **words);
