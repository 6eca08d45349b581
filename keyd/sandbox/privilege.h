/* What a private keyd gives up, since it outlives the privileges of the application. */
#pragma once

#include "core/config/settings.h"

/*
 * Keeps only what reaching the holder needs. Call it before any thread starts, and then load the
 * filter, which is what keeps the process from becoming root again.
 */
kw_status kw_privilege_shed(const kw_settings *settings);
