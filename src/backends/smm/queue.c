/* The thread at the head of the line serves it, as far as one SMI goes. There is no other thread.
 */
#include "backends/smm/queue.h"

#include "backends/smm/device.h"
#include "core/base/clock.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#define SECOND 1000000000
#define LONGEST_GATHERING 20000000

typedef struct waiter {
    TAILQ_ENTRY(waiter) link;
    kw_smm_message *message;
    pthread_cond_t called;
    bool answered;
    kw_status status;
    kw_error error;
} waiter;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, waiter) line = TAILQ_HEAD_INITIALIZER(line);
static size_t waiting;
/* Who sent the latest requests, and how long the latest SMI took, in nanoseconds. */
static pthread_t recent[KW_SMM_BATCH];
static unsigned next_recent;
static int64_t latest_duration;

static size_t count_recent_senders(void)
{
    size_t count = 0;

    for (size_t i = 0; i < KW_SMM_BATCH; i++) {
        bool repeated = recent[i] == 0;
        for (size_t earlier = 0; earlier < i; earlier++)
            repeated |= pthread_equal(recent[earlier], recent[i]);
        count += !repeated;
    }
    return count;
}

/*
 * No client runs during an SMI, so the line is short after one. If others have been sending, give
 * them as long as that SMI took. A lone client never waits.
 */
static void gather(waiter *head)
{
    int64_t deadline = kw_clock_nanoseconds() +
                       (latest_duration < LONGEST_GATHERING ? latest_duration : LONGEST_GATHERING);
    struct timespec until = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};

    while (waiting < count_recent_senders() &&
           pthread_cond_clockwait(&head->called, &lock, CLOCK_MONOTONIC, &until) == 0)
        continue;
}

/* Needs the lock, and lets go of it during the SMI. The head stays in line, so nobody else serves.
 */
static void serve(waiter *head, int timeout_ms)
{
    kw_smm_message *messages[KW_SMM_BATCH];
    size_t count = 0;
    size_t answered = 0;

    gather(head);
    for (waiter *each = head; each != NULL && count < KW_SMM_BATCH; each = TAILQ_NEXT(each, link))
        messages[count++] = each->message;
    pthread_mutex_unlock(&lock);
    int64_t start = kw_clock_nanoseconds();
    kw_status status = kw_smm_exchange(messages, count, timeout_ms, &answered);
    pthread_mutex_lock(&lock);
    latest_duration = kw_clock_nanoseconds() - start;

    for (size_t i = 0; i < (status == KW_OK ? answered : count); i++) {
        waiter *first = TAILQ_FIRST(&line);

        TAILQ_REMOVE(&line, first, link);
        waiting--;
        first->answered = true;
        first->status = status;
        if (status != KW_OK)
            first->error = *kw_error_last();
        pthread_cond_signal(&first->called);
    }
    if (!TAILQ_EMPTY(&line))
        pthread_cond_signal(&TAILQ_FIRST(&line)->called);
}

kw_status kw_smm_queue_submit(kw_smm_message *message, int timeout_ms)
{
    waiter self = {.message = message, .called = PTHREAD_COND_INITIALIZER};

    pthread_mutex_lock(&lock);
    recent[next_recent++ % KW_SMM_BATCH] = pthread_self();
    TAILQ_INSERT_TAIL(&line, &self, link);
    waiting++;
    pthread_cond_signal(&TAILQ_FIRST(&line)->called);
    while (!self.answered) {
        if (TAILQ_FIRST(&line) == &self)
            serve(&self, timeout_ms);
        else
            pthread_cond_wait(&self.called, &lock);
    }
    pthread_mutex_unlock(&lock);
    pthread_cond_destroy(&self.called);
    if (self.status != KW_OK)
        *kw_error_last() = self.error;
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): it left the line when answered. */
    return self.status;
}
