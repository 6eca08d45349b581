#include "protocol/socket.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

kw_status kw_socket_adopt(kw_socket *socket, int descriptor)
{
    struct stat facts;

    /* Where a daemon has closed its standard streams, its stray output must not reach keyd. */
    if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
        int low = descriptor;
        descriptor = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
        close(low);
    }
    if (descriptor < 0 || fstat(descriptor, &facts) != 0) {
        kw_status status = kw_fail(KW_ERROR_INTERNAL, "cannot make a socket: %m");
        if (descriptor >= 0)
            close(descriptor);
        return status;
    }
    *socket = (kw_socket){descriptor, facts.st_dev, facts.st_ino};
    return KW_OK;
}

bool kw_socket_is_ours(const kw_socket *socket)
{
    struct stat facts;

    return socket->descriptor > STDERR_FILENO && fstat(socket->descriptor, &facts) == 0 &&
           facts.st_dev == socket->device && facts.st_ino == socket->inode;
}

void kw_socket_close(kw_socket *socket)
{
    if (kw_socket_is_ours(socket))
        close(socket->descriptor);
    *socket = (kw_socket){0};
}
