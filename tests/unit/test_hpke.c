/* RFC 9180, appendix A.2.1. */
#include "unit.h"

#include "core/keyfile/hpke.h"

#include <openssl/crypto.h>

static kw_span from_hex(const char *hex, uint8_t storage[64])
{
    size_t size = 0;

    ck_assert(OPENSSL_hexstr2buf_ex(storage, 64, &size, hex, '\0'));
    return (kw_span){storage, size};
}

static void assert_hex(const uint8_t *bytes, size_t size, const char *expected)
{
    char hex[129];

    ck_assert_str_eq(kw_span_hex((kw_span){bytes, size}, hex, sizeof(hex)), expected);
}

static kw_hpke_pair pair_from(const char *seed)
{
    uint8_t storage[64];
    kw_hpke_pair pair;

    assert_ok(kw_hpke_derive_pair(from_hex(seed, storage), &pair));
    return pair;
}

START_TEST(hpke_matches_the_vector_of_its_rfc)
{
    const kw_hpke_pair ephemeral =
        pair_from("909a9b35d3dc4713a5e72a4da274b55d3d3821a37e5d099e74a647db583a904b");
    const kw_hpke_pair recipient =
        pair_from("1ac01f181fdf9f352797655161c58b75c656a6cc2716dcb66372da835542e1df");
    const kw_span info = BYTES("Ode on a Grecian Urn");
    const kw_span message = BYTES("Beauty is truth, truth beauty");
    kw_hpke_context sending;
    kw_hpke_context receiving;
    kw_buffer sealed = {0};
    kw_buffer opened = {0};

    assert_hex(recipient.public, KW_HPKE_KEY_SIZE,
               "4310ee97d88cc1f088a5576c77ab0cf5c3ac797f3d95139c6c84b5429c59662a");
    assert_hex(ephemeral.public, KW_HPKE_KEY_SIZE,
               "1afa08d3dec047a643885163f1180476fa7ddb54c6a8029ea33f95796bf2ac4a");
    assert_ok(kw_hpke_start_sender(&ephemeral, recipient.public, info, &sending));
    assert_ok(kw_hpke_seal(&sending, BYTES("Count-0"), message, &sealed));
    assert_hex(sealed.data, sealed.size,
               "1c5250d8034ec2b784ba2cfd69dbdb8af406cfe3ff938e131f0def8c8b60b4db21993c62ce81883d2d"
               "d1b51a28");

    assert_ok(kw_hpke_start_recipient(&recipient, ephemeral.public, info, &receiving));
    assert_fails(kw_hpke_open(&receiving, BYTES("Count-1"), kw_buffer_span(&sealed), &opened),
                 KW_ERROR_DAMAGED, "altered");
    assert_ok(kw_hpke_open(&receiving, BYTES("Count-0"), kw_buffer_span(&sealed), &opened));
    ck_assert(kw_span_equal(kw_buffer_span(&opened), message));
    kw_buffer_free(&sealed);
    kw_buffer_free(&opened);
}
END_TEST

START_TEST(hpke_refuses_a_point_of_low_order)
{
    const kw_hpke_pair own = pair_from("00");
    const uint8_t point[KW_HPKE_KEY_SIZE] = {(uint8_t)_i};
    kw_hpke_context context;

    assert_fails(kw_hpke_start_sender(&own, point, BYTES(""), &context), KW_ERROR_INVALID, "agree");
    assert_fails(kw_hpke_start_recipient(&own, point, BYTES(""), &context), KW_ERROR_INVALID,
                 "agree");
}
END_TEST

void add_hpke_tests(TCase *tests)
{
    tcase_add_test(tests, hpke_matches_the_vector_of_its_rfc);
    tcase_add_loop_test(tests, hpke_refuses_a_point_of_low_order, 0, 2);
}
