#include "session.h"

#include "handles.h"
#include "stats.h"

#include "protocol/channel.h"
#include "protocol/counters.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <stdio.h>

#define NAME_SHOWN 40

typedef struct session {
    kw_service *service;
    const struct ucred *peer;
    kw_channel channel;
    kw_handles handles;
    uint64_t version; /* 0 until the client has said hello */
    kw_message request;
    kw_message reply;
    kw_buffer result; /* becomes the reply's data */
    kw_holder holder; /* borrowed by a reply */
} session;

static kw_status greet(session *self)
{
    uint64_t newest = self->request.version;

    if (!kw_message_is(&self->request, "hello"))
        return kw_fail(KW_ERROR_INVALID, "the first message must be hello");
    if (newest < KW_PROTOCOL_OLDEST || self->request.oldest_version > KW_PROTOCOL_NEWEST)
        return kw_fail(KW_ERROR_UNSUPPORTED,
                       "the client speaks protocol versions %" PRIu64 " to %" PRIu64
                       ", and keyd %d to %d; upgrade the older one",
                       self->request.oldest_version, newest, KW_PROTOCOL_OLDEST,
                       KW_PROTOCOL_NEWEST);
    self->version = newest < KW_PROTOCOL_NEWEST ? newest : KW_PROTOCOL_NEWEST;
    self->reply.version = self->version;
    return KW_OK;
}

static kw_status counted(kw_stat stat, kw_status status)
{
    kw_stats_add(stat, status == KW_OK);
    return status;
}

static kw_status ping(session *self)
{
    return kw_backend_ping(self->service->backend);
}

static kw_status describe(session *self)
{
    kw_status status = kw_backend_describe(self->service->backend, &self->holder);

    if (status == KW_OK)
        self->reply = kw_message_from_holder(&self->holder);
    return status;
}

static kw_status report_stats(session *self)
{
    kw_counters counters;
    kw_status status = kw_backend_count(self->service->backend, &counters);

    kw_stats_append(&counters);
    kw_counters_write(&counters, &self->result);
    return status;
}

static kw_key_terms terms_of(const kw_message *request)
{
    return (kw_key_terms){request->policy, request->may_be_volatile != 0, request->pcrs,
                          request->password};
}

static kw_status generate(session *self)
{
    kw_key_terms terms = terms_of(&self->request);
    kw_key_spec spec;
    kw_key *key = NULL;
    kw_status status = kw_message_to_spec(&self->request, &spec);

    if (status == KW_OK)
        status = kw_backend_generate(self->service->backend, &spec, &terms, &key, &self->result);
    if (status == KW_OK)
        status = kw_handles_put(&self->handles, self->request.handle, key);
    return counted(KW_STAT_KEYS_GENERATED, status);
}

static kw_status import(session *self)
{
    kw_key_terms terms = terms_of(&self->request);
    kw_key *key = NULL;
    kw_status status =
        kw_backend_import(self->service->backend, self->request.data, &terms, &key, &self->result);

    if (status == KW_OK)
        status = kw_handles_put(&self->handles, self->request.handle, key);
    return counted(KW_STAT_KEYS_IMPORTED, status);
}

static kw_status seal(session *self)
{
    kw_keyfile *file = NULL;
    kw_key *key = NULL;
    kw_status status = kw_handles_get(&self->handles, self->request.handle, &key);

    if (status == KW_OK)
        status = kw_key_seal(key, &file);
    if (status == KW_OK)
        kw_buffer_append(&self->result, kw_buffer_span(&file->der));
    kw_keyfile_free(file);
    return counted(KW_STAT_KEYS_SEALED, status);
}

static kw_status load(session *self)
{
    kw_keyfile *file = NULL;
    kw_key *key = NULL;
    kw_status status = kw_keyfile_from_der(self->request.data, &file);

    if (status == KW_OK)
        status = (self->request.again ? kw_backend_load_again
                                      : kw_backend_load)(self->service->backend, file, &key);
    if (status == KW_OK)
        status = kw_handles_put(&self->handles, self->request.handle, key);
    kw_keyfile_free(file);
    return counted(KW_STAT_KEYS_LOADED, status);
}

static kw_status operate(session *self, kw_operation operation, kw_stat stat)
{
    kw_request request;
    kw_key *key = NULL;
    kw_status status = kw_handles_get(&self->handles, self->request.handle, &key);

    if (status == KW_OK)
        status = kw_message_to_request(&self->request, operation, &request);
    if (status == KW_OK)
        status = kw_key_operate(key, &request, &self->result);
    /* A counter that told good padding from bad would be an oracle. */
    kw_stats_add(stat, status == KW_OK || status == KW_ERROR_DECRYPT);
    return status;
}

static kw_status sign(session *self)
{
    return operate(self, KW_SIGN, KW_STAT_SIGN);
}

static kw_status decrypt(session *self)
{
    return operate(self, KW_DECRYPT, KW_STAT_DECRYPT);
}

static kw_status derive(session *self)
{
    return operate(self, KW_DERIVE, KW_STAT_DERIVE);
}

static kw_status refuse_name(const char *what, kw_span name)
{
    return kw_fail(KW_ERROR_UNSUPPORTED, "unknown %s '%.*s'; upgrade keyd", what,
                   name.size < NAME_SHOWN ? (int)name.size : NAME_SHOWN, (const char *)name.data);
}

static kw_status dispatch(session *self)
{
    static const struct {
        const char *op;
        kw_status (*handle)(session *);
    } handlers[] = {
        {"sign", sign},         {"derive", derive},      {"decrypt", decrypt}, {"load", load},
        {"generate", generate}, {"import", import},      {"seal", seal},       {"ping", ping},
        {"describe", describe}, {"stats", report_stats},
    };

    if (self->version == 0)
        return greet(self);
    /* To skip a field would be to do something other than what the client asked. */
    if (self->request.unknown_field.size > 0)
        return refuse_name("field", self->request.unknown_field);
    for (size_t i = 0; i < KW_COUNT(handlers); i++) {
        if (kw_message_is(&self->request, handlers[i].op))
            return handlers[i].handle(self);
    }
    return refuse_name("operation", self->request.op);
}

static void report_failure(session *self, kw_status status)
{
    char line[KW_MESSAGE_SIZE + 64];

    /* Bad padding must leave no trace. The other two are how clients learn what we hold and can. */
    if (status == KW_ERROR_DECRYPT || status == KW_ERROR_STALE || status == KW_ERROR_KEY_TYPE)
        return;
    kw_stats_add(KW_STAT_REQUESTS_FAILED, 1);
    snprintf(line, sizeof(line), "uid %u, pid %d: %s", self->peer->uid, self->peer->pid,
             kw_error_message());
    kw_log_write(&self->service->log, line);
}

static kw_status send_reply(session *self, kw_status status)
{
    if (status == KW_OK)
        status = kw_buffer_status(&self->result);
    if (status != KW_OK) {
        report_failure(self, status);
        self->reply = kw_message_from_failure(status);
    } else if (self->result.size > 0) {
        self->reply.data = kw_buffer_span(&self->result);
    }
    status = kw_channel_queue(&self->channel, &self->reply);

    /* Before we wait for the client, wipe an imported key or a shared secret. */
    kw_channel_discard(&self->channel);
    kw_buffer_clear(&self->result);
    ERR_clear_error();
    return status == KW_OK ? kw_channel_flush(&self->channel, KW_NO_DEADLINE) : status;
}

/* False when the conversation is over. */
static bool serve_one(session *self)
{
    kw_status received = kw_channel_receive(&self->channel, KW_NO_DEADLINE, &self->request);

    if (received == KW_ERROR_UNAVAILABLE)
        return false;
    if (received == KW_OK && self->version != 0 && kw_message_is(&self->request, "unload")) {
        kw_handles_remove(&self->handles, self->request.handle);
        return true;
    }
    self->reply = kw_message_new("ok");
    kw_status status = received == KW_OK ? dispatch(self) : received;
    return send_reply(self, status) == KW_OK && received == KW_OK && self->version != 0;
}

void kw_session_run(kw_service *service, int socket, const struct ucred *peer)
{
    session self = {.service = service, .peer = peer, .channel = {.socket = socket}};

    while (serve_one(&self))
        continue;
    kw_handles_free(&self.handles);
    kw_buffer_free(&self.result);
    kw_channel_reset(&self.channel);
}

void kw_session_refuse(kw_service *service, int socket, kw_status status)
{
    kw_channel channel = {.socket = socket};
    kw_message reply = kw_message_from_failure(status);

    kw_stats_add(KW_STAT_CONNECTIONS_REFUSED, 1);
    kw_log_write(&service->log, kw_error_message());
    if (kw_channel_queue(&channel, &reply) == KW_OK)
        (void)kw_channel_flush(&channel, 0);
    kw_channel_reset(&channel);
}
