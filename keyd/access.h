/* Who may talk to keyd, judged by the credentials that the kernel recorded when they connected. */
#ifndef KW_KEYD_ACCESS_H
#define KW_KEYD_ACCESS_H

#include "core/bytes.h"

#include <sys/socket.h>

/* Starts as {0}. Threads may share one. */
typedef struct kw_access {
    kw_buffer users; /* arrays of id_t */
    kw_buffer groups;
} kw_access;

/* `allow` is the setting, or NULL. Free `access` also after a failure. */
kw_status kw_access_parse(const char *allow, kw_access *access);
void kw_access_free(kw_access *access);

kw_status kw_access_check(const kw_access *access, int socket, struct ucred *peer);

#endif
