#include "reporting/health.h"

#include "reporting/journal.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <time.h>

#define PATIENCE_SECONDS 2

static pthread_t asker;
static bool is_asking;
static bool is_well = true; /* the asker's, until it is joined */

static void *ask(void *backend)
{
    kw_holder holder;
    kw_status status = kw_backend_ping(backend);

    if (status == KW_OK)
        status = kw_backend_describe(backend, &holder);
    if (status != KW_OK && is_well)
        kw_journal_say("warning: /healthz: %s", kw_error_message());
    is_well = status == KW_OK;
    OPENSSL_thread_stop();
    return NULL;
}

bool kw_health_is_idle(void)
{
    is_asking = is_asking && pthread_tryjoin_np(asker, NULL) != 0;
    return !is_asking;
}

bool kw_health_probe(kw_backend *backend)
{
    struct timespec until;

    if (!kw_health_is_idle() || pthread_create(&asker, NULL, ask, backend) != 0)
        return false;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += PATIENCE_SECONDS;
    is_asking = pthread_timedjoin_np(asker, NULL, &until) != 0;
    return !is_asking && is_well;
}
