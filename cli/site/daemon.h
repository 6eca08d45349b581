/* keyd in the background, for a site that the packaged units do not serve. */
#pragma once

#include "site/site.h"

/* Starts it and waits until it listens. One that is running reads its config again. */
kw_status kw_daemon_start(const kw_site *site);

/* Ends a keyd that kw_daemon_start started, and no other. */
kw_status kw_daemon_stop(const kw_site *site);
