/* A bar on standard error, if that is a terminal. One thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct kw_progress {
    uint64_t total;
    bool shown;
    int percent; /* as last drawn */
} kw_progress;

kw_progress kw_progress_begin(uint64_t total);
void kw_progress_draw(kw_progress *progress, uint64_t done);
void kw_progress_end(const kw_progress *progress);
