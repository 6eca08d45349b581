/* Where keyd is, how to get a socket to it, and whether to trust what answers. */
#ifndef KW_BACKENDS_IPC_ENDPOINT_H
#define KW_BACKENDS_IPC_ENDPOINT_H

#include "backends/ipc/launcher.h"
#include "protocol/message.h"

#include <sys/types.h>
#include <sys/un.h>

/* Threads may share one. */
typedef struct kw_endpoint {
    char title[160];       /* for messages, such as "keyd at /run/keyward/keyd.sock" */
    kw_launcher *launcher; /* for a private keyd, instead of the rest; the owner frees it */
    struct sockaddr_un address;
    /* Who may answer, besides root and the caller's own user. */
    bool has_user;
    uid_t user;
} kw_endpoint;

kw_status kw_endpoint_shared(const kw_settings *settings, kw_endpoint *endpoint);
kw_status kw_endpoint_private_tpm(const kw_settings *settings, kw_endpoint *endpoint);

/* Connects a new socket to a shared keyd, and sends nothing. */
kw_status kw_endpoint_connect(const kw_endpoint *endpoint, int socket, int64_t deadline);

/* Adds the next step to the message of a failure to reach keyd. */
kw_status kw_endpoint_unreachable(const kw_endpoint *endpoint);

/* The status of a reply, with a message that says where it came from. */
kw_status kw_endpoint_status(const kw_endpoint *endpoint, const kw_message *reply);

#endif
