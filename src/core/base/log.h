/* The failure log. Safe across threads and fork; holds no descriptor and raises no signal. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* Set the first two fields and zero the rest. It borrows the strings. */
typedef struct kw_log {
    const char *program;
    const char *target; /* the `log` setting */
    _Atomic int64_t window_start;
    atomic_uint written; /* in this window */
    atomic_uint dropped;
    _Atomic uint64_t last_hash;
} kw_log;

/*
 * Writes at most 10 lines a second, and does not repeat a line within one. The next line that is
 * written says how many were left out.
 */
void kw_log_write(kw_log *log, const char *message);
