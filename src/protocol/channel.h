/* Messages on a stream socket, each after its length. One thread at a time; raises no SIGPIPE. */
#ifndef KW_PROTOCOL_CHANNEL_H
#define KW_PROTOCOL_CHANNEL_H

#include "protocol/message.h"

#include <sys/un.h>

/* Ed25519 signs whole messages: 16 MiB of data, and room for the other fields. */
#define KW_MESSAGE_LIMIT ((size_t)16 * 1024 * 1024 + 4096)

/* Deadlines are times of kw_clock_now. */
#define KW_NO_DEADLINE INT64_MAX

/* Set `socket` and zero the rest. The caller closes the socket. */
typedef struct kw_channel {
    int socket;
    kw_buffer input;
    size_t delivered; /* bytes at the front of `input` that the last received message borrows */
    kw_buffer output;
    size_t sent; /* bytes at the front of `output` */
} kw_channel;

kw_status kw_channel_address(const char *path, struct sockaddr_un *address);

/* Copies the message. After KW_ERROR_LIMIT the channel is as it was. */
kw_status kw_channel_queue(kw_channel *channel, const kw_message *message);

/*
 * These two give KW_ERROR_TIMEOUT at the deadline, and can then be called again, and
 * KW_ERROR_UNAVAILABLE when the peer is gone. Any other failure leaves the stream out of step.
 */
kw_status kw_channel_flush(kw_channel *channel, int64_t deadline);
kw_status kw_channel_receive(kw_channel *channel, int64_t deadline, kw_message *message);

/* Wipes the last received message, which ends its borrowing. Receiving does this first. */
void kw_channel_discard(kw_channel *channel);

/* Wipes and frees whatever is buffered. */
void kw_channel_reset(kw_channel *channel);

#endif
