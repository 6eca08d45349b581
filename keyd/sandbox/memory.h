/* Keeping keys out of swap and out of dumps. */
#pragma once

#include "core/base/status.h"

#include <stddef.h>

/* Comes before any secret is read. It stops ptrace and /proc/PID/mem even for our own user. */
kw_status kw_memory_shut_out_debuggers(void);

/*
 * Locks all memory if the limit allows, and otherwise as much as it does for libcrypto's private
 * numbers. Call it before any key exists. Returns a warning for the log, or NULL.
 */
const char *kw_memory_lock(void);

/*
 * Refuses another key while locked memory is short, so that those already loaded go on working.
 * Users who hold few keys have a reserve that the others cannot take.
 */
kw_status kw_memory_check_room(size_t keys_held);
