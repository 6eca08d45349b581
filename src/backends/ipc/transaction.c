#include "backends/ipc/transaction.h"

#include "core/base/clock.h"

#include <stdio.h>

#define SLOW_TIMEOUT_MS 600000
#define FAIL_FAST_MS 1000

static kw_status take_connection(kw_turn *turn, bool in_job)
{
    kw_pool *pool = turn->client->pool;
    kw_status status =
        in_job ? kw_job_take(&turn->job, pool, turn->candidates, turn->deadline, &turn->lease)
               : kw_pool_take(pool, turn->candidates, turn->deadline, &turn->lease);

    if (status != KW_ERROR_TIMEOUT)
        return status;
    return kw_fail(KW_ERROR_TIMEOUT,
                   "timeout: %s did not answer this process's earlier requests within %d ms; "
                   "check whether it is stopped or overloaded, or raise `timeout_ms`",
                   turn->client->endpoint.title, turn->timeout_ms);
}

kw_status kw_turn_begin(kw_client *client, uint64_t connections, kw_turn *turn)
{
    int64_t now = kw_clock_now();
    /* A private keyd has one connection, which a paused job would keep from blocking calls. */
    bool in_job = client->endpoint.launcher == NULL && kw_job_is_running();

    *turn = (kw_turn){
        .client = client,
        .candidates = connections,
        .timeout_ms = client->timeout_ms,
        .deadline = now + client->timeout_ms,
    };
    if (now < client->fail_fast_until)
        return kw_fail(KW_ERROR_TIMEOUT,
                       "timeout: %s did not answer a moment ago, so operations fail at once for a "
                       "second; check whether it is stopped or overloaded",
                       client->endpoint.title);
    if (in_job && (connections & ~client->not_for_jobs) != 0)
        turn->candidates &= ~client->not_for_jobs;
    return take_connection(turn, in_job);
}

/* Takes the status of an exchange, and gives the reply's. */
static kw_status conclude(kw_turn *turn, kw_status status)
{
    kw_client *client = turn->client;

    if (status == KW_ERROR_TIMEOUT) {
        client->fail_fast_until = kw_clock_now() + FAIL_FAST_MS;
        return kw_fail(status,
                       "timeout: %s did not answer within %d ms; check whether it is stopped or "
                       "overloaded, or raise `timeout_ms`",
                       client->endpoint.title, turn->timeout_ms);
    }
    return status == KW_OK ? kw_endpoint_status(&client->endpoint, &turn->reply) : status;
}

kw_status kw_turn_call(kw_turn *turn, const kw_message *request)
{
    return conclude(turn, kw_connection_call(turn->lease.connection, &turn->client->endpoint,
                                             request, turn->deadline, &turn->reply));
}

kw_status kw_turn_call_last(kw_turn *turn, const kw_message *request)
{
    if (turn->job.pool == NULL || !kw_connection_can_post(turn->lease.connection, request))
        return kw_turn_call(turn, request);

    kw_status status = kw_job_post(&turn->job, request, turn->deadline, &turn->posted_reply);
    turn->lease = (kw_lease){0};
    /* Handles die with their connection. */
    if (status == KW_OK && turn->posted_reply.size == 0)
        status = KW_ERROR_STALE;
    if (status == KW_OK)
        status = kw_message_read(kw_buffer_span(&turn->posted_reply), &turn->reply);
    status = conclude(turn, status);
    if (status != KW_ERROR_STALE)
        return status;
    kw_buffer_free(&turn->posted_reply);
    status = take_connection(turn, true);
    return status == KW_OK ? kw_turn_call(turn, request) : status;
}

/* Only a holder that has just answered gets the long timeout, so a frozen one is noticed soon. */
kw_status kw_turn_call_slowly(kw_turn *turn, const kw_message *request)
{
    kw_message probe = kw_message_new("ping");
    kw_status status = kw_turn_call(turn, &probe);

    if (turn->timeout_ms < SLOW_TIMEOUT_MS) {
        turn->deadline += SLOW_TIMEOUT_MS - turn->timeout_ms;
        turn->timeout_ms = SLOW_TIMEOUT_MS;
    }
    return status == KW_OK ? kw_turn_call(turn, request) : status;
}

kw_status kw_turn_end(kw_turn *turn, kw_status status)
{
    char message[KW_MESSAGE_SIZE];

    kw_buffer_free(&turn->posted_reply);
    if (turn->lease.connection == NULL)
        return status;
    kw_job_release(&turn->job);
    if (status == KW_OK) {
        kw_pool_return(turn->client->pool, turn->lease);
        return KW_OK;
    }
    /* Returning a connection may send unloads, whose failure would replace our message. */
    snprintf(message, sizeof(message), "%s", kw_error_message());
    kw_pool_return(turn->client->pool, turn->lease);
    return kw_fail(status, "%s", message);
}
