#include "unit.h"

#include "core/base/der.h"
#include "core/base/pem.h"

START_TEST(a_cleared_buffer_keeps_no_byte)
{
    kw_buffer buffer = {0};

    kw_buffer_append(&buffer, BYTES("secret"));
    ck_assert_ptr_nonnull(memmem(buffer.data, buffer.capacity, "secret", 6));
    kw_buffer_clear(&buffer);
    ck_assert_ptr_null(memmem(buffer.data, buffer.capacity, "secret", 6));
    kw_buffer_free(&buffer);
}
END_TEST

START_TEST(a_buffer_remembers_a_failed_allocation)
{
    kw_buffer buffer = {0};

    kw_buffer_append(&buffer, BYTES("kept"));
    ck_assert_ptr_null(kw_buffer_reserve(&buffer, SIZE_MAX));
    kw_buffer_append(&buffer, BYTES("dropped"));
    assert_fails(kw_buffer_status(&buffer), KW_ERROR_INTERNAL, "out of memory");
    ck_assert(kw_span_equal(kw_buffer_span(&buffer), BYTES("kept")));
    kw_buffer_free(&buffer);
}
END_TEST

START_TEST(messages_are_printable_utf8)
{
    kw_error_set("%s", "one\ntwo\x1b[0m \xc3\xa9 \xc3");
    kw_error_prefix("in %d", 3);
    ck_assert_str_eq(kw_error_message(), "in 3: one?two?[0m \xc3\xa9 ?");
}
END_TEST

START_TEST(der_lengths_must_be_definite_and_shortest)
{
    kw_span shortest = BYTES("\x30\x01\x00");
    kw_span padded = BYTES("\x30\x81\x01\x00");
    kw_span indefinite = BYTES("\x30\x80\x00\x00");
    kw_span overlong = BYTES("\x30\x02\x00");
    kw_span contents;

    ck_assert(kw_der_read(&shortest, V_ASN1_SEQUENCE, &contents));
    ck_assert(!kw_der_read(&padded, V_ASN1_SEQUENCE, &contents));
    ck_assert(!kw_der_read(&indefinite, V_ASN1_SEQUENCE, &contents));
    ck_assert(!kw_der_read(&overlong, V_ASN1_SEQUENCE, &contents));
}
END_TEST

START_TEST(pem_round_trips_every_length)
{
    uint8_t bytes[200];

    for (size_t size = 1; size <= sizeof(bytes); size++) {
        kw_buffer text = {0};
        kw_buffer back = {0};
        kw_span block;

        bytes[size - 1] = (uint8_t)(size * 37);
        kw_buffer_append(&text, BYTES("words before\r\n"));
        assert_ok(kw_pem_encode((kw_span){bytes, size}, "X", &text));
        kw_buffer_append(&text, BYTES("words after"));
        ck_assert(kw_pem_find(kw_buffer_span(&text), "X", &block));
        assert_ok(kw_pem_decode(block, "X", &back));
        ck_assert(kw_span_equal(kw_buffer_span(&back), (kw_span){bytes, size}));
        kw_buffer_free(&text);
        kw_buffer_free(&back);
    }
}
END_TEST

START_TEST(broken_pem_says_how_it_is_broken)
{
    kw_buffer der = {0};

    assert_fails(kw_pem_decode(BYTES("-----BEGIN X-----\nAAAA\n"), "X", &der), KW_ERROR_DAMAGED,
                 "cut short");
    assert_fails(kw_pem_decode(BYTES("-----BEGIN X-----\nAA!A\n-----END X-----"), "X", &der),
                 KW_ERROR_DAMAGED, "base64");
    assert_fails(kw_pem_decode(BYTES("-----BEGIN X-----END X-----"), "X", &der), KW_ERROR_DAMAGED,
                 "base64");
    kw_buffer_free(&der);
}
END_TEST

void add_bytes_tests(TCase *tests)
{
    tcase_add_test(tests, a_cleared_buffer_keeps_no_byte);
    tcase_add_test(tests, a_buffer_remembers_a_failed_allocation);
    tcase_add_test(tests, messages_are_printable_utf8);
    tcase_add_test(tests, der_lengths_must_be_definite_and_shortest);
    tcase_add_test(tests, pem_round_trips_every_length);
    tcase_add_test(tests, broken_pem_says_how_it_is_broken);
}
