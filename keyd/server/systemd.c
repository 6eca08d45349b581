#include "server/systemd.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define FIRST_PASSED 3

static int option_of(int socket, int name)
{
    int value = -1;

    return getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){sizeof(value)}) == 0 ? value
                                                                                          : -1;
}

kw_status kw_systemd_take_socket(int *socket)
{
    const char *owner = getenv("LISTEN_PID");
    const char *count = getenv("LISTEN_FDS");

    *socket = -1;
    if (owner == NULL || count == NULL || strtol(owner, NULL, 10) != getpid())
        return KW_OK;
    if (strcmp(count, "1") != 0 || option_of(FIRST_PASSED, SO_DOMAIN) != AF_UNIX ||
        option_of(FIRST_PASSED, SO_TYPE) != SOCK_STREAM ||
        option_of(FIRST_PASSED, SO_ACCEPTCONN) != 1 ||
        fcntl(FIRST_PASSED, F_SETFD, FD_CLOEXEC) != 0 ||
        fcntl(FIRST_PASSED, F_SETFL, O_NONBLOCK) != 0)
        return kw_fail(KW_ERROR_CONFIG,
                       "socket activation must pass one listening Unix stream socket" KW_FIX
                       "give the unit one ListenStream path, and Accept=no");
    *socket = FIRST_PASSED;
    return KW_OK;
}

void kw_systemd_notify(const char *state)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (path == NULL || strlen(path) >= sizeof(address.sun_path))
        return;
    size_t length = strlen(path);
    memcpy(address.sun_path, path, length);
    if (path[0] == '@')
        address.sun_path[0] = '\0';

    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sender < 0)
        return;
    sendto(sender, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    close(sender);
}
