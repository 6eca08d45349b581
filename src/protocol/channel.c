#include "protocol/channel.h"

#include "core/clock.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define HEADER_SIZE sizeof(uint32_t)
#define READ_SIZE 1024
#define LARGEST_IDLE_BUFFER 16384

kw_status kw_channel_address(const char *path, struct sockaddr_un *address)
{
    size_t length = strlen(path);

    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strstr(path, "://") != NULL)
        return kw_fail(KW_ERROR_CONFIG, "`socket` is %s, but must be a Unix socket's path", path);
    if (length >= sizeof(address->sun_path))
        return kw_fail(KW_ERROR_CONFIG, "the socket's path is longer than %zu bytes: %s",
                       sizeof(address->sun_path) - 1, path);
    memcpy(address->sun_path, path, length);
    return KW_OK;
}

static kw_status too_large(size_t size)
{
    return kw_fail(KW_ERROR_LIMIT, "a message of %zu bytes is over keyd's limit of 16 MiB", size);
}

kw_status kw_channel_queue(kw_channel *channel, const kw_message *message)
{
    kw_buffer *output = &channel->output;
    size_t start = output->size;
    uint32_t header = 0;

    if (message->data.size > KW_MESSAGE_LIMIT)
        return too_large(message->data.size);
    kw_buffer_append(output, (kw_span){(const uint8_t *)&header, HEADER_SIZE});
    kw_message_write(message, output);
    if (output->failed)
        return kw_fail_memory();

    size_t size = output->size - start - HEADER_SIZE;
    if (size > KW_MESSAGE_LIMIT) {
        output->size = start;
        return too_large(size);
    }
    header = htonl((uint32_t)size);
    memcpy(output->data + start, &header, HEADER_SIZE);
    return KW_OK;
}

static kw_status wait_for(int socket, short event, int64_t deadline)
{
    struct pollfd state = {.fd = socket, .events = event};

    for (;;) {
        int64_t left = deadline - kw_clock_now();
        if (left < 0)
            left = 0;
        int ready = poll(&state, 1, left > INT_MAX ? INT_MAX : (int)left);
        if (ready > 0)
            return KW_OK;
        if (ready == 0 && left <= INT_MAX)
            return kw_fail(KW_ERROR_TIMEOUT, "timed out");
        if (ready < 0 && errno != EINTR)
            return kw_fail(KW_ERROR_UNAVAILABLE, "%m");
    }
}

static void empty(kw_buffer *buffer)
{
    if (buffer->capacity > LARGEST_IDLE_BUFFER)
        kw_buffer_free(buffer);
    else
        kw_buffer_clear(buffer);
}

kw_status kw_channel_flush(kw_channel *channel, int64_t deadline)
{
    kw_buffer *output = &channel->output;
    kw_status status = KW_OK;

    while (status == KW_OK && channel->sent < output->size) {
        ssize_t count = send(channel->socket, output->data + channel->sent,
                             output->size - channel->sent, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (count >= 0)
            channel->sent += (size_t)count;
        else if (errno == EAGAIN)
            status = wait_for(channel->socket, POLLOUT, deadline);
        else if (errno != EINTR)
            status = kw_fail(KW_ERROR_UNAVAILABLE, "%m");
    }
    if (status == KW_OK) {
        empty(output);
        channel->sent = 0;
    }
    return status;
}

/* The buffer grows with the bytes that arrive, not with the length that the peer announces. */
static kw_status fill(kw_channel *channel, size_t size, int64_t deadline)
{
    kw_buffer *input = &channel->input;
    bool blocking = deadline == KW_NO_DEADLINE;

    while (input->size < size) {
        uint8_t *space = kw_buffer_reserve(input, READ_SIZE);
        if (space == NULL)
            return kw_fail_memory();
        kw_status status = blocking ? KW_OK : wait_for(channel->socket, POLLIN, deadline);
        if (status != KW_OK)
            return status;

        size_t wanted = size - input->size > READ_SIZE ? size - input->size : READ_SIZE;
        size_t room = input->capacity - input->size;
        ssize_t count = recv(channel->socket, space, wanted < room ? wanted : room,
                             blocking ? 0 : MSG_DONTWAIT);
        if (count > 0)
            input->size += (size_t)count;
        else if (count == 0)
            return kw_fail(KW_ERROR_UNAVAILABLE, "the connection was closed");
        else if (errno != EINTR && errno != EAGAIN)
            return kw_fail(KW_ERROR_UNAVAILABLE, "%m");
    }
    return KW_OK;
}

kw_status kw_channel_receive(kw_channel *channel, int64_t deadline, kw_message *message)
{
    uint32_t header = 0;

    kw_channel_discard(channel);
    kw_status status = fill(channel, HEADER_SIZE, deadline);
    if (status != KW_OK)
        return status;
    memcpy(&header, channel->input.data, HEADER_SIZE);

    size_t size = ntohl(header);
    if (size > KW_MESSAGE_LIMIT)
        return too_large(size);
    status = fill(channel, HEADER_SIZE + size, deadline);
    if (status != KW_OK)
        return status;
    channel->delivered = HEADER_SIZE + size;
    return kw_message_read((kw_span){channel->input.data + HEADER_SIZE, size}, message);
}

void kw_channel_discard(kw_channel *channel)
{
    kw_buffer *input = &channel->input;
    size_t delivered = channel->delivered;

    channel->delivered = 0;
    if (delivered == 0)
        return;
    if (delivered == input->size) {
        empty(input);
        return;
    }
    input->size -= delivered;
    memmove(input->data, input->data + delivered, input->size);
    explicit_bzero(input->data + input->size, delivered);
}

void kw_channel_reset(kw_channel *channel)
{
    kw_buffer_free(&channel->input);
    kw_buffer_free(&channel->output);
    *channel = (kw_channel){.socket = channel->socket};
}
