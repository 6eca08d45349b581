/* keyd's listening socket. */
#pragma once

#include "core/base/status.h"

#include <sys/un.h>

typedef struct kw_listener {
    int socket; /* does not block */
    int lock;   /* -1 unless we made a Unix socket */
    struct sockaddr_un address;
} kw_listener;

/*
 * Takes the socket that systemd has passed, if any.
 * If `path` is a symbolic link, listens where it points. Replaces a socket that a dead keyd left,
 * and nothing else. Changes the umask for a moment, so call it before starting threads.
 */
kw_status kw_listener_open(const char *path, kw_listener *listener);

/* Listens on HOST:PORT. */
kw_status kw_listener_open_tcp(const char *text, kw_listener *listener);

/* Also removes the socket, unless it is systemd's. */
void kw_listener_close(kw_listener *listener);
