/* The thread at the head of the line serves it, as far as one SMI goes. No other thread does. */
#include "backends/smm/queue.h"

#include "backends/smm/device.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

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

/* Needs the lock, but lets go of it for the SMI. The head stays in line, so nobody else serves. */
static void serve(waiter *head, int timeout_ms)
{
    kw_smm_message *messages[KW_SMM_BATCH];
    size_t count = 0;
    size_t answered = 0;

    for (waiter *each = head; each != NULL && count < KW_SMM_BATCH; each = TAILQ_NEXT(each, link))
        messages[count++] = each->message;
    pthread_mutex_unlock(&lock);
    kw_status status = kw_smm_exchange(messages, count, timeout_ms, &answered);
    pthread_mutex_lock(&lock);

    for (size_t i = 0; i < (status == KW_OK ? answered : count); i++) {
        waiter *first = TAILQ_FIRST(&line);

        TAILQ_REMOVE(&line, first, link);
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
    TAILQ_INSERT_TAIL(&line, &self, link);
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
