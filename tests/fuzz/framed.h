/* Delivers a fuzzer's input through a real socket, as the other side of the protocol would. */
#pragma once

#include "protocol/channel.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static inline void for_each_message(kw_span bytes, void (*handle)(const kw_message *))
{
    int ends[2];
    kw_message message;

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 ||
        write(ends[0], bytes.data, bytes.size) != (ssize_t)bytes.size)
        abort();
    close(ends[0]);

    kw_channel channel = {.stream.socket = ends[1]};
    size_t size = 0;
    /* A longer message could never be complete, and reserving room for it is slow. */
    while (kw_channel_await(&channel, 0, &size) == KW_OK && size <= bytes.size &&
           kw_channel_receive(&channel, 0, &message) == KW_OK)
        handle(&message);
    kw_channel_reset(&channel);
    close(ends[1]);
    ERR_clear_error();
}
