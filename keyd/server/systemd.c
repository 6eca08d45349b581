#include "server/systemd.h"

#include <fcntl.h>
#include <stdbool.h>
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

static bool take(int socket)
{
    return option_of(socket, SO_DOMAIN) == AF_UNIX && option_of(socket, SO_TYPE) == SOCK_STREAM &&
           option_of(socket, SO_ACCEPTCONN) == 1 && fcntl(socket, F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(socket, F_SETFL, O_NONBLOCK) == 0;
}

kw_status kw_systemd_take_sockets(int *first, int *second)
{
    const char *owner = getenv("LISTEN_PID");
    const char *count = getenv("LISTEN_FDS");

    *first = *second = -1;
    if (owner == NULL || count == NULL || strtol(owner, NULL, 10) != getpid())
        return KW_OK;
    bool two = strcmp(count, "2") == 0;
    if ((!two && strcmp(count, "1") != 0) || !take(FIRST_PASSED) ||
        (two && !take(FIRST_PASSED + 1)))
        return kw_fail(KW_ERROR_CONFIG,
                       "socket activation must pass one or two listening Unix stream sockets" KW_FIX
                       "give each socket unit one ListenStream, and Accept=no");
    *first = FIRST_PASSED;
    *second = two ? FIRST_PASSED + 1 : -1;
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
