#include "protocol/door.h"

#include "core/base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* How often a client that waits for its welcome looks whether keyd still lives. */
#define LOOK_MS 20

/* Sends or receives one byte and one item of `size` bytes. True if both went or came. */
static bool carry(int socket, bool sends, int flags, int type, void *item, size_t size)
{
    union {
        char bytes[CMSG_SPACE(sizeof(struct ucred))];
        struct cmsghdr header;
    } control = {0};
    char byte = 0;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(size)};
    struct cmsghdr *header = &control.header;

    if (sends) {
        *header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = type};
        memcpy(CMSG_DATA(header), item, size);
        return sendmsg(socket, &message, flags | MSG_NOSIGNAL) == 1;
    }
    if (recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC) != 1 || header->cmsg_type != type ||
        header->cmsg_len != CMSG_LEN(size))
        return false;
    memcpy(item, CMSG_DATA(header), size);
    return true;
}

static bool has_type(int socket, int wanted)
{
    int type = 0;

    return getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) == 0 &&
           type == wanted;
}

kw_status kw_door_open(kw_door *door)
{
    int ends[2];

    if (kw_socket_is_ours(&door->outside) && kw_socket_is_ours(&door->inside))
        return KW_OK;
    kw_door_close(door);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return kw_fail(KW_ERROR_INTERNAL, "cannot make a socket: %m");
    door->made_by = getuid();

    kw_status outside = kw_socket_adopt(&door->outside, ends[0]);
    kw_status inside = kw_socket_adopt(&door->inside, ends[1]);
    return outside != KW_OK ? outside : inside;
}

void kw_door_close(kw_door *door)
{
    kw_socket_close(&door->outside);
    kw_socket_close(&door->inside);
}

bool kw_door_is_kept(const kw_door *door)
{
    struct flock lock = {.l_type = F_WRLCK};

    return fcntl(door->inside.descriptor, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool ask_for_credentials(int socket, int wanted)
{
    return setsockopt(socket, SOL_SOCKET, SO_PASSCRED, &wanted, sizeof(wanted)) == 0;
}

kw_status kw_door_enter(const kw_door *door, int ours, int theirs, int64_t deadline)
{
    struct pollfd welcome = {.fd = ours, .events = POLLIN};
    struct ucred keyd;
    bool sent = false;

    if (!ask_for_credentials(ours, 1))
        return kw_fail(KW_ERROR_INTERNAL, "cannot ask who answers on a socket: %m");
    do {
        if (!kw_door_is_kept(door))
            return kw_fail(KW_ERROR_UNAVAILABLE, "the connection was closed");
        if (kw_clock_now() >= deadline)
            return kw_fail(KW_ERROR_TIMEOUT, "timed out");
        sent = sent || carry(door->outside.descriptor, true, MSG_DONTWAIT, SCM_RIGHTS, &theirs,
                             sizeof(theirs));
    } while (poll(&welcome, 1, LOOK_MS) != 1);
    /* Any holder of the inside could have taken our socket, such as a child that dropped root. */
    if (!carry(ours, false, MSG_DONTWAIT, SCM_CREDENTIALS, &keyd, sizeof(keyd)) ||
        !ask_for_credentials(ours, 0) ||
        (keyd.uid != 0 && keyd.uid != getuid() && keyd.uid != door->made_by))
        return kw_fail(KW_ERROR_DENIED, "another user answers in place of the private keyd");
    return KW_OK;
}

bool kw_door_is_given(void)
{
    return has_type(KW_DOOR_DESCRIPTOR, SOCK_SEQPACKET);
}

/* Where sockets take no locks, nobody sees us, and each process starts a keyd of its own. */
bool kw_door_keep(void)
{
    return fcntl(KW_DOOR_DESCRIPTOR, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

int kw_door_admit(void)
{
    struct pollfd door = {.fd = KW_DOOR_DESCRIPTOR, .events = POLLIN | POLLRDHUP};

    while (poll(&door, 1, -1) < 0 || (door.revents & ~POLLIN) == 0) {
        int socket = -1;

        if (!carry(door.fd, false, MSG_DONTWAIT, SCM_RIGHTS, &socket, sizeof(socket)))
            continue;
        if (has_type(socket, SOCK_STREAM) && send(socket, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1)
            return socket;
        close(socket);
    }
    return -1;
}
