/* Who a client is: a local user by the kernel's word, or the name in a TLS certificate. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/user.h"

#include <openssl/types.h>
#include <sys/socket.h>

/* Starts as {0}. */
typedef struct kw_peer {
    char name[KW_USER_TEXT_SIZE];
    bool remote;
    /* Of a local peer, when it connected or became this user. */
    struct ucred credentials;
    kw_buffer groups; /* an array of gid_t */
    /* Who connected, if that was another, unprivileged user. Both must then be permitted, since a
     * client can hand its socket to another user's program as the place to write to. */
    const struct kw_peer *origin;
} kw_peer;

kw_status kw_peer_of_socket(int socket, kw_peer *peer);
kw_status kw_peer_of_tls(const SSL *tls, kw_peer *peer);
void kw_peer_free(kw_peer *peer);

/* Root and keyd's own user, who could read the root anyway. */
bool kw_peer_is_privileged(const kw_peer *peer);
bool kw_peer_in_group(const kw_peer *peer, gid_t group);

/* Whether the `users` of a key's policy, who are users, @groups or certificates, admit this peer.
 */
bool kw_peer_is_among(const kw_peer *peer, kw_span users);
