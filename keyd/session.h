/* The conversation with one client. */
#ifndef KW_KEYD_SESSION_H
#define KW_KEYD_SESSION_H

#include "access.h"

#include "backends/backend.h"
#include "core/log.h"

/* What all sessions share. */
typedef struct kw_service {
    kw_backend *backend;
    kw_access access;
    kw_log log;
} kw_service;

/* Answers an admitted client until it leaves, then unloads its keys. The socket stays open. */
void kw_session_run(kw_service *service, int socket, const struct ucred *peer);

/* Logs this thread's error and tells it to a client, without reading from it or waiting for it. */
void kw_session_refuse(kw_service *service, int socket, kw_status status);

#endif
