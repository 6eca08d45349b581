/* The conversation with one client. */
#ifndef KW_KEYD_SESSION_H
#define KW_KEYD_SESSION_H

#include "service.h"

/* Answers an admitted client until it leaves, then unloads its keys. The socket stays open. */
void kw_session_run(kw_service *service, int socket, const struct ucred *peer);

/* Logs this thread's error and tells it to a client, without reading from it or waiting for it. */
void kw_session_refuse(kw_service *service, int socket, kw_status status);

#endif
