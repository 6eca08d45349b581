/*
 * What every front end has: settings, a log, and a backend that is opened when a key first needs
 * it. secret.h has the keys. It does no I/O before then, starts no thread, and survives a fork.
 */
#pragma once

#include "backends/backend.h"
#include "core/base/log.h"

/* Threads may share one. It must outlive its secrets. */
typedef struct kw_client {
    kw_settings settings;
    kw_log log;
    kw_backend *_Atomic backend;
} kw_client;

/* Takes the settings and judges none: a fault in them is reported when a key needs the backend. */
void kw_client_init(kw_client *client, kw_settings settings);
void kw_client_free(kw_client *client);

/* Sets `backend` at the first call. */
kw_status kw_client_open(kw_client *client);

/* Logs this thread's error if `status` is a failure, but never bad padding. */
void kw_client_log(kw_client *client, kw_status status);
