#include "progress.h"

#include <stdio.h>
#include <unistd.h>

#define WIDTH 40

kw_progress kw_progress_begin(uint64_t total)
{
    return (kw_progress){total, total > 0 && isatty(STDERR_FILENO), -1};
}

void kw_progress_draw(kw_progress *progress, uint64_t done)
{
    static const char full[WIDTH + 1] = "########################################";

    if (!progress->shown)
        return;
    int percent = (int)((double)done / (double)progress->total * 100);
    if (percent != progress->percent)
        fprintf(stderr, "\r[%-*.*s] %3d%% of %.1f MiB", WIDTH, percent * WIDTH / 100, full, percent,
                (double)progress->total / (1024 * 1024));
    progress->percent = percent;
}

void kw_progress_end(const kw_progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
}
