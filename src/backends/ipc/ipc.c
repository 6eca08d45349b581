/*
 * The client of keyd. A key is a number of our choosing and a key file. Whenever a connection does
 * not know the number, because it is new or keyd has restarted, we present the file again.
 */
#include "backends/ipc/pool.h"
#include "backends/methods.h"

#include "core/clock.h"
#include "core/user.h"
#include "protocol/counters.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Making an RSA-8192 key, or checking an imported one, can take minutes. */
#define SLOW_TIMEOUT_MS 600000
#define FAIL_FAST_MS 1000

typedef struct ipc_backend {
    kw_backend base;
    kw_endpoint endpoint;
    int timeout_ms;
    kw_pool *pool;
    _Atomic uint64_t last_handle;
    _Atomic int64_t fail_fast_until;
} ipc_backend;

typedef struct ipc_key {
    kw_key base;
    uint64_t handle;
    /* The key file's DER. Until a generated key is sealed it has none, and one connection. */
    kw_buffer *_Atomic file;
    _Atomic uint64_t connections; /* those that may know the handle */
} ipc_key;

/* The use of one connection for one operation, under one deadline. */
typedef struct ipc_turn {
    ipc_backend *backend;
    kw_lease lease;
    int timeout_ms;
    int64_t deadline;
    kw_message reply;
} ipc_turn;

static kw_status timed_out(const ipc_turn *self)
{
    self->backend->fail_fast_until = kw_clock_now() + FAIL_FAST_MS;
    return kw_fail(KW_ERROR_TIMEOUT,
                   "timeout: keyd at %s did not answer within %d ms; check whether it is stopped "
                   "or overloaded, or raise `timeout_ms`",
                   self->backend->endpoint.address.sun_path, self->timeout_ms);
}

/* Follow with end_turn, also after a failure. */
static kw_status begin_turn(kw_backend *base, uint64_t connections, ipc_turn *self)
{
    ipc_backend *backend = (ipc_backend *)base;
    int64_t now = kw_clock_now();

    *self = (ipc_turn){.backend = backend, .timeout_ms = backend->timeout_ms};
    self->deadline = now + self->timeout_ms;
    if (now < backend->fail_fast_until)
        return kw_fail(
            KW_ERROR_TIMEOUT,
            "timeout: keyd at %s did not answer a moment ago, so operations fail at once "
            "for a second; check whether it is stopped or overloaded",
            backend->endpoint.address.sun_path);
    if (kw_pool_take(backend->pool, connections, self->deadline, &self->lease) != KW_OK)
        return timed_out(self);
    return KW_OK;
}

static kw_status call(ipc_turn *self, const kw_message *request)
{
    kw_status status = kw_connection_call(self->lease.connection, &self->backend->endpoint, request,
                                          self->deadline, &self->reply);

    if (status == KW_ERROR_TIMEOUT)
        return timed_out(self);
    return status == KW_OK ? kw_message_to_status(&self->reply) : status;
}

static kw_status end_turn(ipc_turn *self, kw_status status)
{
    char message[KW_MESSAGE_SIZE];

    if (self->lease.connection == NULL)
        return status;
    if (status == KW_OK) {
        kw_pool_return(self->backend->pool, self->lease);
        return KW_OK;
    }
    /* Returning a connection may send unloads, whose failure would replace our message. */
    snprintf(message, sizeof(message), "%s", kw_error_message());
    kw_pool_return(self->backend->pool, self->lease);
    return kw_fail(status, "%s", message);
}

/* Only a keyd that has just answered is given the long timeout, so a frozen one is noticed soon. */
static kw_status begin_slow_turn(kw_backend *backend, ipc_turn *self)
{
    kw_message request = kw_message_new("ping");
    kw_status status = begin_turn(backend, KW_POOL_ANY, self);

    if (status == KW_OK)
        status = call(self, &request);
    if (self->timeout_ms < SLOW_TIMEOUT_MS) {
        self->deadline += SLOW_TIMEOUT_MS - self->timeout_ms;
        self->timeout_ms = SLOW_TIMEOUT_MS;
    }
    return status;
}

static kw_status ipc_open(const kw_settings *settings, kw_backend **backend)
{
    const char *user = kw_settings_get(settings, KW_SETTING_KEYD_USER);
    ipc_backend *self = calloc(1, sizeof(*self));

    if (self == NULL)
        return kw_fail_memory();
    self->endpoint.has_user = user != NULL;

    kw_status status = kw_settings_get_timeout(settings, &self->timeout_ms);
    if (status == KW_OK)
        status = kw_channel_address(kw_settings_get(settings, KW_SETTING_SOCKET),
                                    &self->endpoint.address);
    if (status == KW_OK && user != NULL && kw_user_find(user, &self->endpoint.user) != KW_OK)
        status = kw_fail_within(KW_ERROR_CONFIG, "keyd_user");
    if (status == KW_OK)
        status = kw_pool_new(&self->pool);
    if (status == KW_OK)
        *backend = &self->base;
    else
        free(self);
    return status;
}

static void ipc_close(kw_backend *backend)
{
    kw_pool_free(((ipc_backend *)backend)->pool);
    free(backend);
}

static kw_status ipc_describe(kw_backend *backend, kw_holder *holder)
{
    kw_message request = kw_message_new("describe");
    ipc_turn turn;
    kw_status status = begin_turn(backend, KW_POOL_ANY, &turn);

    if (status == KW_OK)
        status = call(&turn, &request);
    if (status == KW_OK)
        status = kw_message_to_holder(&turn.reply, holder);
    return end_turn(&turn, status);
}

static kw_status ipc_count(kw_backend *backend, kw_counters *counters)
{
    kw_message request = kw_message_new("stats");
    ipc_turn turn;
    kw_status status = begin_turn(backend, KW_POOL_ANY, &turn);

    if (status == KW_OK)
        status = call(&turn, &request);
    if (status == KW_OK)
        status = kw_counters_read(turn.reply.data, counters);
    return end_turn(&turn, status);
}

static kw_status ipc_import(kw_backend *backend, kw_span private_key, const kw_key_terms *terms,
                            kw_keyfile **file)
{
    kw_message request = kw_message_new("import");
    ipc_turn turn;
    kw_status status = begin_slow_turn(backend, &turn);

    request.data = private_key;
    request.policy = terms->policy;
    if (status == KW_OK)
        status = call(&turn, &request);
    if (status == KW_OK)
        status = kw_keyfile_from_der(turn.reply.data, file);
    return end_turn(&turn, status);
}

static ipc_key *new_key(kw_backend *backend)
{
    ipc_key *key = calloc(1, sizeof(*key));

    if (key != NULL) {
        key->base.backend = backend;
        key->handle = ++((ipc_backend *)backend)->last_handle;
    }
    return key;
}

static void free_file(kw_buffer *file)
{
    if (file != NULL)
        kw_buffer_free(file);
    free(file);
}

static kw_status keep_file(ipc_key *key, kw_span der)
{
    kw_buffer *file = calloc(1, sizeof(*file));
    kw_buffer *none = NULL;

    if (file == NULL)
        return kw_fail_memory();
    kw_buffer_append(file, der);

    kw_status status = kw_buffer_status(file);
    if (status != KW_OK || !atomic_compare_exchange_strong(&key->file, &none, file))
        free_file(file);
    return status;
}

static void ipc_unload(kw_key *base)
{
    ipc_key *key = (ipc_key *)base;

    kw_pool_unload(((ipc_backend *)base->backend)->pool, key->connections, key->handle);
    free_file(key->file);
    free(key);
}

/* Hands the key over, or frees it after a failure. */
static kw_status finish_key(ipc_key *key, kw_status status, kw_key **result)
{
    if (status == KW_OK)
        *result = &key->base;
    else
        ipc_unload(&key->base);
    return status;
}

static kw_status ipc_generate(kw_backend *backend, const kw_key_spec *spec,
                              const kw_key_terms *terms, kw_key **result, kw_buffer *public_key)
{
    kw_message request = kw_message_from_spec(spec);
    ipc_key *key = new_key(backend);
    ipc_turn turn;

    if (key == NULL)
        return kw_fail_memory();
    request.handle = key->handle;
    request.policy = terms->policy;

    kw_status status = spec->type->family == KW_FAMILY_RSA
                           ? begin_slow_turn(backend, &turn)
                           : begin_turn(backend, KW_POOL_ANY, &turn);
    if (status == KW_OK)
        status = call(&turn, &request);
    if (status == KW_OK) {
        key->connections = turn.lease.bit;
        kw_buffer_append(public_key, turn.reply.data);
        status = kw_buffer_status(public_key);
    }
    return finish_key(key, end_turn(&turn, status), result);
}

static kw_status present(ipc_turn *turn, ipc_key *key)
{
    kw_message request = kw_message_new("load");
    const kw_buffer *file = key->file;

    if (file == NULL)
        return kw_fail(
            KW_ERROR_UNAVAILABLE,
            "the generated key is gone: it was never written to a file, so it ended with "
            "its connection to keyd (by a fork, a timeout or a restart); generate another");
    request.handle = key->handle;
    request.data = kw_buffer_span(file);

    kw_status status = call(turn, &request);
    if (status == KW_OK)
        key->connections |= turn->lease.bit;
    return status;
}

static kw_status ipc_load(kw_backend *backend, const kw_keyfile *file, kw_key **result)
{
    ipc_key *key = new_key(backend);
    ipc_turn turn = {0};

    if (key == NULL)
        return kw_fail_memory();
    kw_status status = keep_file(key, kw_buffer_span(&file->der));
    if (status == KW_OK)
        status = begin_turn(backend, KW_POOL_ANY, &turn);
    if (status == KW_OK)
        status = present(&turn, key);
    return finish_key(key, end_turn(&turn, status), result);
}

/* Begins a turn and makes a request that names the key. */
static kw_status call_with_key(ipc_key *key, kw_message *request, ipc_turn *turn)
{
    kw_status status =
        begin_turn(key->base.backend, key->file != NULL ? KW_POOL_ANY : key->connections, turn);

    if (status != KW_OK)
        return status;
    request->handle = key->handle;
    status = (key->connections & turn->lease.bit) != 0 ? call(turn, request) : KW_ERROR_STALE;
    /* More than once, since keyd can also restart between the load and the request. */
    for (int tries = 0; status == KW_ERROR_STALE && tries < 3; tries++) {
        status = present(turn, key);
        if (status == KW_OK)
            status = call(turn, request);
    }
    return status;
}

static kw_status ipc_seal(kw_key *base, kw_keyfile **file)
{
    ipc_key *key = (ipc_key *)base;
    kw_message request = kw_message_new("seal");
    kw_status status = KW_OK;
    ipc_turn turn = {0};

    if (key->file == NULL) {
        status = call_with_key(key, &request, &turn);
        if (status == KW_OK)
            status = keep_file(key, turn.reply.data);
    }
    status = end_turn(&turn, status);
    return status == KW_OK ? kw_keyfile_from_der(kw_buffer_span(key->file), file) : status;
}

static kw_status ipc_operate(kw_key *key, const kw_request *operation, kw_buffer *result)
{
    kw_message request = kw_message_from_request(operation);
    ipc_turn turn;
    kw_status status = call_with_key((ipc_key *)key, &request, &turn);

    if (status == KW_OK) {
        kw_buffer_append(result, turn.reply.data);
        status = kw_buffer_status(result);
    }
    return end_turn(&turn, status);
}

const kw_backend_methods kw_ipc_methods = {
    .name = "ipc",
    .open = ipc_open,
    .close = ipc_close,
    .describe = ipc_describe,
    .generate = ipc_generate,
    .import = ipc_import,
    .load = ipc_load,
    .count = ipc_count,
    .seal = ipc_seal,
    .operate = ipc_operate,
    .unload = ipc_unload,
};
