#include "unit.h"

#include "core/crypto/encoding.h"
#include "core/keyfile/root.h"

static kw_root root;
static kw_buffer private_key;
static kw_buffer public_key;

static kw_keyfile *seal(void)
{
    kw_keyfile *file = NULL;

    assert_ok(kw_root_seal(&root, kw_buffer_span(&private_key), kw_buffer_span(&public_key),
                           (kw_span){0}, &file));
    return file;
}

static kw_keyfile *make_file(void)
{
    kw_key_spec spec;
    EVP_PKEY *key = NULL;

    kw_buffer_clear(&private_key);
    kw_buffer_clear(&public_key);
    assert_ok(kw_root_generate(KW_ROLE_KEYD, &root));
    assert_ok(kw_key_spec_parse("p256", &spec));
    assert_ok(kw_key_spec_generate(&spec, &key));
    assert_ok(kw_crypto_encode_private(key, &private_key));
    assert_ok(kw_crypto_encode_public(key, &public_key));
    EVP_PKEY_free(key);
    return seal();
}

static kw_status open_der(kw_span der)
{
    kw_keyfile *file = NULL;
    kw_buffer opened = {0};
    kw_status status = kw_keyfile_from_der(der, &file);

    if (status == KW_OK)
        status = kw_root_unseal(&root, file, &opened);
    ck_assert(kw_span_equal(kw_buffer_span(&opened),
                            status == KW_OK ? kw_buffer_span(&private_key) : (kw_span){0}));
    kw_keyfile_free(file);
    kw_buffer_free(&opened);
    return status;
}

START_TEST(no_changed_bit_leaves_a_file_that_opens)
{
    kw_keyfile *file = make_file();

    assert_ok(open_der(kw_buffer_span(&file->der)));
    for (size_t bit = 0; bit < 8 * file->der.size; bit++) {
        file->der.data[bit / 8] ^= 1U << bit % 8;
        ck_assert_msg(open_der(kw_buffer_span(&file->der)) != KW_OK, "bit %zu", bit);
        file->der.data[bit / 8] ^= 1U << bit % 8;
    }
    kw_keyfile_free(file);
}
END_TEST

START_TEST(every_shorter_file_is_reported_as_cut_short)
{
    kw_keyfile *file = make_file();

    for (size_t size = 0; size < file->der.size; size++)
        assert_fails(open_der((kw_span){file->der.data, size}), KW_ERROR_DAMAGED, "cut short");
    kw_keyfile_free(file);
}
END_TEST

START_TEST(two_seals_of_one_key_share_no_salt_or_ciphertext)
{
    kw_keyfile *first = make_file();
    kw_keyfile *second = seal();
    kw_span blob = first->slots[0].blob;

    for (size_t at = 0; at + 8 <= blob.size; at += 8)
        ck_assert_mem_ne(blob.data + at, second->slots[0].blob.data + at, 8);
    kw_keyfile_free(first);
    kw_keyfile_free(second);
}
END_TEST

START_TEST(a_slot_does_not_open_under_another_root_with_the_same_id)
{
    kw_keyfile *file = make_file();

    root.secret[0] ^= 1;
    assert_fails(open_der(kw_buffer_span(&file->der)), KW_ERROR_DAMAGED, "does not open");
    kw_keyfile_free(file);
}
END_TEST

START_TEST(slots_of_unknown_kinds_are_kept_and_skipped)
{
    kw_keyfile *file = make_file();
    kw_keyfile *longer = NULL;
    kw_slot slots[] = {{file->slots[0].holder, BYTES("opaque")}, file->slots[0]};

    memcpy(slots[0].holder.kind, "later", sizeof("later"));
    assert_ok(kw_keyfile_build(file->public_key, file->policy, slots, 2, &longer));
    ck_assert(kw_span_equal(longer->slots[0].blob, BYTES("opaque")));
    assert_ok(open_der(kw_buffer_span(&longer->der)));
    kw_keyfile_free(file);
    kw_keyfile_free(longer);
}
END_TEST

START_TEST(a_file_needs_a_slot_and_a_known_policy)
{
    kw_keyfile *file = make_file();
    kw_keyfile *other = NULL;

    assert_fails(kw_keyfile_build(file->public_key, file->policy, NULL, 0, &other),
                 KW_ERROR_DAMAGED, "no slot");
    assert_fails(kw_keyfile_build(file->public_key, BYTES("\x30\x09\x0c\x05hours\x05\x00"),
                                  file->slots, 1, &other),
                 KW_ERROR_UNSUPPORTED, "'hours'");
    kw_keyfile_free(file);
}
END_TEST

START_TEST(key_type_names_round_trip_and_others_are_refused_by_name)
{
    const char *known[] = {"p256", "p384", "p521", "rsa2048", "rsa8192", "ed25519", "x25519"};
    const char *unknown[] = {"rsa", "rsa1024", "rsa16384", "rsa2048x", "rsa-2048", "p224"};
    char name[KW_KEY_SPEC_NAME_SIZE];
    kw_key_spec spec;

    for (size_t i = 0; i < KW_COUNT(known); i++) {
        assert_ok(kw_key_spec_parse(known[i], &spec));
        ck_assert_str_eq(kw_key_spec_name(&spec, name), known[i]);
    }
    for (size_t i = 0; i < KW_COUNT(unknown); i++)
        assert_fails(kw_key_spec_parse(unknown[i], &spec), KW_ERROR_KEY_TYPE, unknown[i]);
}
END_TEST

void add_keyfile_tests(TCase *tests)
{
    tcase_add_test(tests, no_changed_bit_leaves_a_file_that_opens);
    tcase_add_test(tests, every_shorter_file_is_reported_as_cut_short);
    tcase_add_test(tests, two_seals_of_one_key_share_no_salt_or_ciphertext);
    tcase_add_test(tests, a_slot_does_not_open_under_another_root_with_the_same_id);
    tcase_add_test(tests, slots_of_unknown_kinds_are_kept_and_skipped);
    tcase_add_test(tests, a_file_needs_a_slot_and_a_known_policy);
    tcase_add_test(tests, key_type_names_round_trip_and_others_are_refused_by_name);
}
