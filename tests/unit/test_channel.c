#include "unit.h"

#include "protocol/channel.h"

#include <sys/socket.h>
#include <unistd.h>

static kw_channel near;
static kw_channel far;

static void connect_pair(void)
{
    int sockets[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    near.stream.socket = sockets[0];
    far.stream.socket = sockets[1];
}

static void send_raw(kw_span bytes)
{
    ck_assert_int_eq(write(near.stream.socket, bytes.data, bytes.size), (ssize_t)bytes.size);
}

START_TEST(a_message_may_arrive_a_byte_at_a_time)
{
    kw_span frame = BYTES("\0\0\0\x06\xa1\x62op\x61x");
    kw_message message;

    connect_pair();
    for (size_t i = 0; i < frame.size; i++) {
        ck_assert_int_eq(kw_channel_receive(&far, 0, &message), KW_ERROR_TIMEOUT);
        send_raw((kw_span){frame.data + i, 1});
    }
    assert_ok(kw_channel_receive(&far, 0, &message));
    ck_assert(kw_message_is(&message, "x"));
}
END_TEST

START_TEST(sent_and_discarded_messages_are_wiped_and_the_next_one_is_kept)
{
    kw_message first = kw_message_new("import");
    kw_message second = kw_message_new("ping");

    connect_pair();
    first.data = BYTES("a private key");
    assert_ok(kw_channel_queue(&near, &first));
    assert_ok(kw_channel_queue(&near, &second));
    ck_assert_ptr_nonnull(memmem(near.output.data, near.output.capacity, "private", 7));
    assert_ok(kw_channel_flush(&near, 0));
    ck_assert_ptr_null(memmem(near.output.data, near.output.capacity, "private", 7));

    assert_ok(kw_channel_receive(&far, 0, &first));
    ck_assert_ptr_nonnull(memmem(far.input.data, far.input.size, "private", 7));
    kw_channel_discard(&far);
    ck_assert_ptr_null(memmem(far.input.data, far.input.capacity, "private", 7));
    assert_ok(kw_channel_receive(&far, 0, &second));
    ck_assert(kw_message_is(&second, "ping"));
}
END_TEST

START_TEST(a_length_can_be_judged_before_memory_is_reserved)
{
    size_t size = 0;

    connect_pair();
    send_raw(BYTES("\x01\0\0\0"));
    assert_ok(kw_channel_await(&far, 0, &size));
    ck_assert_uint_eq(size, 1 << 24);
    ck_assert_uint_lt(far.input.capacity, 8192);
}
END_TEST

START_TEST(a_length_over_the_limit_is_refused_at_once)
{
    kw_message message;

    connect_pair();
    send_raw(BYTES("\xff\xff\xff\xff"));
    assert_fails(kw_channel_receive(&far, 0, &message), KW_ERROR_LIMIT, "16 MiB");
}
END_TEST

START_TEST(a_closed_peer_is_an_error_and_no_signal)
{
    kw_message message = kw_message_new("ping");

    connect_pair();
    close(far.stream.socket);
    assert_ok(kw_channel_queue(&near, &message));
    ck_assert_int_eq(kw_channel_flush(&near, 0), KW_ERROR_UNAVAILABLE);
    ck_assert_int_eq(kw_channel_receive(&near, 0, &message), KW_ERROR_UNAVAILABLE);
}
END_TEST

void add_channel_tests(TCase *tests)
{
    tcase_add_test(tests, a_message_may_arrive_a_byte_at_a_time);
    tcase_add_test(tests, sent_and_discarded_messages_are_wiped_and_the_next_one_is_kept);
    tcase_add_test(tests, a_length_can_be_judged_before_memory_is_reserved);
    tcase_add_test(tests, a_length_over_the_limit_is_refused_at_once);
    tcase_add_test(tests, a_closed_peer_is_an_error_and_no_signal);
}
