/* An OpenSSL config names code to load, so it matters who can change it. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/*
 * Whether anyone but root and the caller could replace `path`, which is absolute and has no links.
 * If so, cuts it to the first such part of it, from its end.
 */
bool kw_trust_others_can_change(char path[PATH_MAX]);
