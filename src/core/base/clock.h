#pragma once

#include <stdint.h>
#include <time.h>

/* On a clock that never goes back. */
static inline int64_t kw_clock_nanoseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The same in milliseconds, which deadlines use. */
static inline int64_t kw_clock_now(void)
{
    return kw_clock_nanoseconds() / 1000000;
}
