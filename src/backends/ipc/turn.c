#include "backends/ipc/turn.h"

#include "core/clock.h"

#include <stdio.h>

#define SLOW_TIMEOUT_MS 600000
#define FAIL_FAST_MS 1000

kw_status kw_turn_begin(kw_client *client, uint64_t connections, kw_turn *turn)
{
    const char *holder = client->endpoint.title;
    int64_t now = kw_clock_now();
    /* A private keyd has one connection, which a paused job would keep from blocking calls. */
    bool in_job = client->endpoint.launcher == NULL && kw_job_is_running();

    *turn = (kw_turn){
        .client = client,
        .timeout_ms = client->timeout_ms,
        .deadline = now + client->timeout_ms,
    };
    if (now < client->fail_fast_until)
        return kw_fail(KW_ERROR_TIMEOUT,
                       "timeout: %s did not answer a moment ago, so operations fail at once for a "
                       "second; check whether it is stopped or overloaded",
                       holder);
    if (in_job && (connections & ~client->not_for_jobs) != 0)
        connections &= ~client->not_for_jobs;
    if (in_job ? !kw_job_take(&turn->job, client->pool, connections, turn->deadline, &turn->lease)
               : !kw_pool_take(client->pool, connections, turn->deadline, &turn->lease))
        return kw_fail(KW_ERROR_TIMEOUT,
                       "timeout: %s did not answer this process's earlier requests within %d ms; "
                       "check whether it is stopped or overloaded, or raise `timeout_ms`",
                       holder, turn->timeout_ms);
    return KW_OK;
}

kw_status kw_turn_call(kw_turn *turn, const kw_message *request)
{
    kw_client *client = turn->client;
    kw_status status = kw_connection_call(turn->lease.connection, &client->endpoint, request,
                                          turn->deadline, &turn->reply);

    if (status == KW_ERROR_TIMEOUT) {
        client->fail_fast_until = kw_clock_now() + FAIL_FAST_MS;
        return kw_fail(status,
                       "timeout: %s did not answer within %d ms; check whether it is stopped or "
                       "overloaded, or raise `timeout_ms`",
                       client->endpoint.title, turn->timeout_ms);
    }
    return status == KW_OK ? kw_endpoint_status(&client->endpoint, &turn->reply) : status;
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
