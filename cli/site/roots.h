/* Where a site's two roots are, and making those that are missing. None is ever replaced. */
#pragma once

#include "site/site.h"

/* Sets `inproc_root` and `keyd_root`, and refuses a root that is there but does not open. */
kw_status kw_roots_plan(kw_site *site);
kw_status kw_roots_ensure(const kw_site *site);

/* Makes `owner` the owner of `path`, unless that is a link. */
kw_status kw_roots_give_away(const char *path, uid_t owner);
