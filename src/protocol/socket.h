/* A socket of ours in an application, which may close the descriptor and reuse its number. */
#pragma once

#include "core/base/status.h"

#include <stdbool.h>
#include <sys/types.h>

/* {0} is none. */
typedef struct kw_socket {
    int descriptor;
    dev_t device;
    ino_t inode;
} kw_socket;

/* Takes the result of making a socket, also when it fails. The descriptor may get a new number. */
kw_status kw_socket_adopt(kw_socket *socket, int descriptor);

bool kw_socket_is_ours(const kw_socket *socket);

/* Leaves the descriptor alone unless it is still ours. */
void kw_socket_close(kw_socket *socket);
