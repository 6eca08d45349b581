/*
 * Usage: async_steps KEY. Reads steps, one a line, and answers each with a count.
 *
 *   start N     starts N more jobs; how many paused
 *   finish N    finishes the N newest, while the others stay paused; how many signed
 *   abandon N   gives up on the N newest, as a server does whose client has left; N
 *   block N     signs N times outside any job; how many signed
 *   threads N   four threads each run N rounds of 16 jobs; how many signed
 */
#include "jobs.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define THREADS 4
#define JOBS_PER_ROUND 16

static job jobs[MOST_JOBS];
static int job_count;
static atomic_int serial;
static atomic_int signed_in_threads;

static void *run_rounds(void *rounds)
{
    job own[JOBS_PER_ROUND];

    for (int round = 0; round < *(int *)rounds; round++) {
        for (int i = 0; i < JOBS_PER_ROUND; i++)
            start_job(&own[i], ++serial);
        signed_in_threads += finish_jobs(own, JOBS_PER_ROUND);
    }
    return NULL;
}

static int run_threads(int rounds)
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, run_rounds, &rounds);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return atomic_exchange(&signed_in_threads, 0);
}

static int take_step(const char *step, int count)
{
    int result = 0;

    if (strcmp(step, "threads") == 0)
        return run_threads(count);
    if (strcmp(step, "finish") == 0 && count <= job_count) {
        job_count -= count;
        return finish_jobs(jobs + job_count, count);
    }
    for (int i = 0; i < count; i++) {
        if (strcmp(step, "start") == 0 && job_count < MOST_JOBS) {
            result += start_job(&jobs[job_count++], ++serial);
        } else if (strcmp(step, "abandon") == 0 && job_count > 0) {
            ASYNC_WAIT_CTX_free(jobs[--job_count].wait);
            result++;
        } else if (strcmp(step, "block") == 0) {
            result += sign_and_verify(++serial);
        }
    }
    return result;
}

int main(int argc, char **argv)
{
    char line[64];

    if (argc != 2)
        return EXIT_FAILURE;
    load_key(argv[1]);
    while (fgets(line, sizeof(line), stdin) != NULL) {
        char *count = line + strcspn(line, " ");

        *count++ = '\0';
        printf("%d\n", take_step(line, (int)strtol(count, NULL, 10)));
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
