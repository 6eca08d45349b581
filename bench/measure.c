#include "measure.h"

#include "core/base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_SAMPLES 20000
#define WARM_UP_SHARE 10

static int64_t samples[MOST_SAMPLES];

void kw_expect(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "expected %s\n", what);
    exit(1);
}

/* Keeps the latest samples, and gives the count. */
static size_t repeat(void (*operation)(void), int64_t duration, int64_t *taken)
{
    int64_t start = kw_clock_nanoseconds();
    int64_t latest = start;
    size_t count = 0;

    do {
        int64_t before = latest;

        operation();
        latest = kw_clock_nanoseconds();
        samples[count++ % MOST_SAMPLES] = latest - before;
    } while (latest - start < duration);
    *taken = latest - start;
    return count;
}

void kw_measure(void (*operation)(void), const char *seconds)
{
    int64_t duration = (int64_t)(strtod(seconds, NULL) * 1e9);
    int64_t taken = 0;

    repeat(operation, duration / WARM_UP_SHARE, &taken);
    puts("ready");
    fflush(stdout);
    kw_expect(getchar() == '\n', "the signal to start");

    size_t count = repeat(operation, duration, &taken);
    printf("%zu %" PRId64, count, taken);
    for (size_t i = 0; i < count && i < MOST_SAMPLES; i++)
        printf(" %" PRId64, samples[i]);
    puts("");
    fflush(stdout);
    kw_expect(getchar() == EOF, "the end of the input");
}
