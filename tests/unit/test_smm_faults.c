/*
 * Flips one bit while the SMM driver handles a request. A step is the start or end of a library
 * call, which the linker sends through this file. At each step, each copy of the message, key and
 * result in the driver's memory gets a flip in turn, and so does the call's own buffer.
 */
#include "unit.h"

#include "backends/smm/convert.h"
#include "backends/smm/firmware/handler.h"

#include <bearssl.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/rand.h>
#include <openssl/rsa.h>
#include <sodium.h>
#include <stdlib.h>

/* So many bytes identify a value in memory. */
#define MARK_SIZE 32
#define MOST_SIGNATURES 1024

/* The linker's names for the ends of the static data. With the stack, it stands for SMRAM. */
extern uint8_t edata[], end[];

typedef enum target {
    MESSAGE,
    SECRET,
    PUBLIC,
    RESULT,
    BUFFER,
    FRESH, /* the flag that chooses the root */
    TARGETS
} target;

typedef enum digest_kind {
    RANDOM,
    ZERO,
    ORDER
} digest_kind;

typedef struct use {
    const char *type;
    kw_smm_operation operation;
    uint32_t size;
    digest_kind digest;
} use;

static const use uses[] = {
    {"ed25519", KW_SMM_SIGN, 200, RANDOM}, {"p256", KW_SMM_SIGN, 32, RANDOM},
    {"p384", KW_SMM_SIGN, 48, RANDOM},     {"x25519", KW_SMM_DERIVE, 32, RANDOM},
    {"rsa2048", KW_SMM_RSA, 256, RANDOM},  {"p256", KW_SMM_DERIVE, 65, RANDOM},
    {"p384", KW_SMM_DERIVE, 97, RANDOM},   {"p256", KW_SMM_SIGN, 32, ZERO},
    {"p256", KW_SMM_SIGN, 32, ORDER},      {"p384", KW_SMM_SIGN, 48, ZERO},
    {"p384", KW_SMM_SIGN, 48, ORDER},
};
/* The first so many have each type of key once. */
#define KEY_TYPES 5

/* On the heap, where no bit flips. */
static struct {
    kw_smm_mailslot mailslot;
    kw_smm_message import, seal, request, follow_up;
    EVP_PKEY *key;
    bool is_ecdsa;
    uint8_t expected[KW_SMM_RSA_SIZE];
    size_t expected_size;
    uint8_t seen_r[MOST_SIGNATURES][MARK_SIZE];
    size_t signatures;
    uint8_t marks[BUFFER][MARK_SIZE];
    uint8_t *stack_top; /* NULL unless a bit is to flip */
    int step, place;    /* where it is to flip */
    int steps_passed;
    target flipped; /* TARGETS if there was no such place */
    unsigned flips, caught[TARGETS];
} * trial;

static const uint8_t root[KW_SMM_ROOT_SIZE] = "a root that protects nothing....";
static const kw_smm_message *reply;

__attribute__((no_sanitize("address"))) static void flip(target what, uint8_t *bytes, size_t size)
{
    size_t bit = (size_t)++trial->flips * 37 % (8 * size);

    bytes[bit / 8] ^= 1U << bit % 8;
    trial->flipped = what;
}

/* Counts `*place` down at each copy of the mark, and flips a bit of the one at which it is 0. */
__attribute__((no_sanitize("address"))) static void flip_a_copy(target what, uint8_t *from,
                                                                const uint8_t *to, int *place)
{
    static const uint8_t unknown[MARK_SIZE];
    const uint8_t *mark = trial->marks[what];

    if (memcmp(mark, unknown, MARK_SIZE) == 0)
        return;
    for (uint8_t *at = from; *place >= 0 && at + MARK_SIZE <= to; at++) {
        size_t same = 0;
        while (same < MARK_SIZE && at[same] == mark[same])
            same++;
        if (same == MARK_SIZE && (*place)-- == 0)
            flip(what, at, MARK_SIZE);
    }
}

/* Finds each copy of the request by its binding. */
__attribute__((no_sanitize("address"))) static void flip_fresh(int place)
{
    const size_t back = offsetof(kw_smm_message, binding) - offsetof(kw_smm_message, fresh);

    for (uint8_t *at = edata + back; place >= 0 && at + KW_SMM_BINDING_SIZE <= end; at += 4) {
        size_t same = 0;
        while (same < KW_SMM_BINDING_SIZE && at[same] == trial->seal.binding[same])
            same++;
        if (same == KW_SMM_BINDING_SIZE && place-- == 0) {
            *(at - back) ^= 1;
            trial->flipped = FRESH;
        }
    }
}

static void step(const void *buffer, size_t size)
{
    if (trial == NULL || trial->stack_top == NULL || trial->steps_passed++ != trial->step)
        return;
    int place = trial->place - 1;
    if (place < 0)
        flip(BUFFER, (uint8_t *)buffer, size);
    for (target what = MESSAGE; what < BUFFER; what++) {
        flip_a_copy(what, edata, end, &place);
        flip_a_copy(what, __builtin_frame_address(0), trial->stack_top, &place);
    }
    flip_fresh(place);
}

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-macro-parentheses): the linker's names */

#define WRAP(type, name, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters

/* The body of a wrapper with a step on either side of the call. */
#define AROUND(call, input, input_size, output, output_size)                                       \
    step((input), (input_size));                                                                   \
    __auto_type returned = (call);                                                                 \
    step((output), (output_size));                                                                 \
    return returned

WRAP(void, br_sha256_out, (const br_sha256_context *context, void *hash))
{
    __real_br_sha256_out(context, hash);
    step(hash, br_sha256_SIZE);
}

/* The first thing that sealing does is to derive a salt. */
WRAP(size_t, br_hkdf_produce,
     (br_hkdf_context * context, const void *info, size_t info_size, void *output, size_t size))
{
    size_t made = __real_br_hkdf_produce(context, info, info_size, output, size);

    if (size == KW_SMM_SALT_SIZE)
        step(output, size);
    return made;
}

WRAP(void, br_poly1305_ctmul_run,
     (const void *key, const void *nonce, void *text, size_t size, const void *extra,
      size_t extra_size, void *tag, br_chacha20_run cipher, int encrypt))
{
    step(text, size);
    __real_br_poly1305_ctmul_run(key, nonce, text, size, extra, extra_size, tag, cipher, encrypt);
    step(text, size);
}

WRAP(size_t, br_ecdsa_i31_sign_raw,
     (const br_ec_impl *code, const br_hash_class *hash, const void *digest,
      const br_ec_private_key *key, void *signature))
{
    step(digest, key->xlen);
    size_t size = __real_br_ecdsa_i31_sign_raw(code, hash, digest, key, signature);
    if (trial != NULL && trial->is_ecdsa)
        memcpy(trial->marks[RESULT], signature, MARK_SIZE);
    step(signature, 2 * key->xlen);
    return size;
}

/* ECDSA's nonce. */
WRAP(void, br_hmac_drbg_generate, (br_hmac_drbg_context * context, void *nonce, size_t size))
{
    __real_br_hmac_drbg_generate(context, nonce, size);
    step(nonce, size);
}

WRAP(uint32_t, br_ecdsa_i31_vrfy_raw,
     (const br_ec_impl *code, const void *digest, size_t digest_size, const br_ec_public_key *key,
      const void *signature, size_t size))
{
    AROUND(__real_br_ecdsa_i31_vrfy_raw(code, digest, digest_size, key, signature, size), digest,
           digest_size, signature, size);
}

extern const br_ec_impl __real_br_ec_p256_m31, __real_br_ec_prime_i31;
br_ec_impl __wrap_br_ec_p256_m31, __wrap_br_ec_prime_i31;

static const br_ec_impl *real_code(int curve)
{
    return curve == BR_EC_secp256r1 ? &__real_br_ec_p256_m31 : &__real_br_ec_prime_i31;
}

static uint32_t multiply(uint8_t *point, size_t size, const uint8_t *by, size_t by_size, int curve)
{
    AROUND(real_code(curve)->mul(point, size, by, by_size, curve), point, size, point + 1, by_size);
}

static size_t multiply_generator(uint8_t *point, const uint8_t *by, size_t size, int curve)
{
    AROUND(real_code(curve)->mulgen(point, by, size, curve), by, size, point + 1, size);
}

static void wrap_curves(void)
{
    __wrap_br_ec_p256_m31 = __real_br_ec_p256_m31;
    __wrap_br_ec_prime_i31 = __real_br_ec_prime_i31;
    __wrap_br_ec_p256_m31.mul = __wrap_br_ec_prime_i31.mul = multiply;
    __wrap_br_ec_p256_m31.mulgen = __wrap_br_ec_prime_i31.mulgen = multiply_generator;
}

WRAP(int, crypto_sign_ed25519_detached,
     (uint8_t * signature, unsigned long long *length, const uint8_t *text, unsigned long long size,
      const uint8_t *key))
{
    AROUND(__real_crypto_sign_ed25519_detached(signature, length, text, size, key), key,
           crypto_sign_ed25519_SECRETKEYBYTES, signature, crypto_sign_ed25519_BYTES);
}

/* The end of each of Ed25519's hashes of the message. */
WRAP(int, crypto_hash_sha512_final, (crypto_hash_sha512_state * state, uint8_t *hash))
{
    int returned = __real_crypto_hash_sha512_final(state, hash);

    step(hash, crypto_hash_sha512_BYTES);
    return returned;
}

WRAP(int, crypto_sign_ed25519_verify_detached,
     (const uint8_t *signature, const uint8_t *text, unsigned long long size, const uint8_t *key))
{
    AROUND(__real_crypto_sign_ed25519_verify_detached(signature, text, size, key), text, size,
           signature, crypto_sign_ed25519_BYTES);
}

WRAP(int, crypto_scalarmult_curve25519, (uint8_t * shared, const uint8_t *key, const uint8_t *peer))
{
    AROUND(__real_crypto_scalarmult_curve25519(shared, key, peer), peer,
           crypto_scalarmult_curve25519_BYTES, shared, crypto_scalarmult_curve25519_BYTES);
}

WRAP(uint32_t, br_rsa_i62_private, (uint8_t * block, const br_rsa_private_key *key))
{
    AROUND(__real_br_rsa_i62_private(block, key), key->dp, key->dplen, block, key->n_bitlen / 8);
}

/* Each half of RSA's private operation. The number's first word is its length. */
WRAP(uint32_t, br_i62_modpow_opt,
     (uint32_t * number, const uint8_t *exponent, size_t size, const uint32_t *modulus,
      uint32_t inverse, uint64_t *room, size_t words))
{
    uint32_t done = __real_br_i62_modpow_opt(number, exponent, size, modulus, inverse, room, words);

    step(number + 1, 3);
    return done;
}

WRAP(uint32_t, br_rsa_i62_public, (uint8_t * block, size_t size, const br_rsa_public_key *key))
{
    AROUND(__real_br_rsa_i62_public(block, size, key), block, size, block, size);
}

/* NOLINTEND(*-reserved-identifier,cert-dcl*,*-macro-parentheses) */

static uint32_t submit(const kw_smm_message *request, bool with_flip)
{
    memcpy(&trial->mailslot.messages[0], request, sizeof(*request));
    trial->mailslot.count = 1;
    trial->stack_top = with_flip ? __builtin_frame_address(0) : NULL;
    kw_smm_serve(&trial->mailslot);
    trial->stack_top = NULL;
    return reply->status;
}

static void take_blob(kw_smm_message *message, bool fresh)
{
    message->fresh = fresh;
    message->blob_size = reply->blob_size;
    memcpy(message->blob, reply->blob, reply->blob_size);
}

static EVP_PKEY *new_key(const char *type)
{
    kw_key_spec spec;
    EVP_PKEY *key = NULL;

    assert_ok(kw_key_spec_parse(type, &spec));
    assert_ok(kw_key_spec_generate(&spec, &key));
    return key;
}

static size_t get_point(const EVP_PKEY *key, uint8_t *point, size_t room)
{
    size_t size = 0;

    ck_assert(EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, point, room, &size));
    return size;
}

/* Fills in the request's data, and has OpenSSL compute the result if only one is right. */
static void choose_input(const use *how)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(trial->key, NULL);
    uint8_t *input = trial->request.data;
    uint8_t *output = trial->expected;
    size_t *size = &trial->expected_size;

    *size = sizeof(trial->expected);
    if (how->digest == RANDOM)
        ck_assert(RAND_bytes(input + 1, (int)how->size - 1) == 1);
    if (how->digest == ORDER) {
        int curve = how->size == 32 ? BR_EC_secp256r1 : BR_EC_secp384r1;
        memcpy(input, real_code(curve)->order(curve, size), how->size);
    }
    if (how->operation == KW_SMM_DERIVE) {
        EVP_PKEY *peer = new_key(how->type);
        get_point(peer, input, how->size);
        ck_assert(EVP_PKEY_derive_init(context) == 1 &&
                  EVP_PKEY_derive_set_peer(context, peer) == 1 &&
                  EVP_PKEY_derive(context, output, size) == 1);
        EVP_PKEY_free(peer);
    } else if (how->operation == KW_SMM_RSA) {
        ck_assert(EVP_PKEY_decrypt_init(context) == 1 &&
                  EVP_PKEY_CTX_set_rsa_padding(context, RSA_NO_PADDING) == 1 &&
                  EVP_PKEY_decrypt(context, output, size, input, how->size) == 1);
    } else if (!trial->is_ecdsa) {
        EVP_MD_CTX *signer = EVP_MD_CTX_new();
        ck_assert(EVP_DigestSignInit(signer, NULL, NULL, NULL, trial->key) == 1 &&
                  EVP_DigestSign(signer, output, size, input, how->size) == 1);
        EVP_MD_CTX_free(signer);
    }
    EVP_PKEY_CTX_free(context);
}

/* Prepares the requests that import a new key, seal it and use it. */
static void prepare(const use *how)
{
    trial = calloc(1, sizeof(*trial));
    ck_assert(trial != NULL && kw_smm_start(root));
    reply = &trial->mailslot.messages[0];
    trial->key = new_key(how->type);
    trial->is_ecdsa = how->operation == KW_SMM_SIGN && EVP_PKEY_is_a(trial->key, "EC");
    assert_ok(kw_smm_put_key(trial->key, &trial->import));
    trial->import.operation = KW_SMM_IMPORT;
    ck_assert_uint_eq(submit(&trial->import, false), KW_SMM_OK);
    trial->seal.operation = KW_SMM_SEAL;
    take_blob(&trial->seal, true);
    ck_assert(RAND_bytes(trial->seal.binding, KW_SMM_BINDING_SIZE) == 1);
    memcpy(trial->import.binding, trial->seal.binding, KW_SMM_BINDING_SIZE);
    memcpy(trial->request.binding, trial->seal.binding, KW_SMM_BINDING_SIZE);

    const uint8_t *numbers = trial->import.data;
    bool is_rsa = how->operation == KW_SMM_RSA;
    size_t secret_at =
        is_rsa ? offsetof(kw_smm_key, rsa.q) - MARK_SIZE : offsetof(kw_smm_key, curve.secret);
    memcpy(trial->marks[SECRET], numbers + secret_at, MARK_SIZE);
    memcpy(trial->marks[PUBLIC],
           is_rsa ? numbers + offsetof(kw_smm_key, rsa.p) - MARK_SIZE : reply->data, MARK_SIZE);
    ck_assert_uint_eq(submit(&trial->seal, false), KW_SMM_OK);
    take_blob(&trial->request, false);
    trial->request.operation = how->operation;
    trial->request.data_size = how->size;
    choose_input(how);
    memcpy(trial->marks[MESSAGE], trial->request.data, MARK_SIZE);
    memcpy(trial->marks[RESULT], trial->expected, MARK_SIZE);
}

#define assert_right(condition)                                                                    \
    ck_assert_msg((condition), "not %s, with a flip at step %d in target %d", #condition,          \
                  trial->step, trial->flipped)

static void check_ecdsa(void)
{
    int size = (int)trial->request.data_size;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(trial->key, NULL);
    ECDSA_SIG *signature = ECDSA_SIG_new();
    uint8_t *der = NULL;

    ck_assert_int_eq(reply->data_size, 2L * size);
    ck_assert(ECDSA_SIG_set0(signature, BN_bin2bn(reply->data, size, NULL),
                             BN_bin2bn(reply->data + size, size, NULL)));
    int der_size = i2d_ECDSA_SIG(signature, &der);
    bool valid =
        der_size > 0 && EVP_PKEY_verify_init(context) == 1 &&
        EVP_PKEY_verify(context, der, (size_t)der_size, trial->request.data, (size_t)size) == 1;
    assert_right(valid);
    bool r_is_new = memmem(trial->seen_r, sizeof(trial->seen_r), reply->data, MARK_SIZE) == NULL;
    assert_right(r_is_new);
    ck_assert_uint_lt(trial->signatures, MOST_SIGNATURES);
    memcpy(trial->seen_r[trial->signatures++], reply->data, MARK_SIZE);
    OPENSSL_free(der);
    ECDSA_SIG_free(signature);
    EVP_PKEY_CTX_free(context);
}

/* Where only one result is right, no other can be related to it, as one R with two S would be. */
static void check_result(void)
{
    if (trial->is_ecdsa) {
        check_ecdsa();
        return;
    }
    bool same_as_openssls = reply->data_size == trial->expected_size &&
                            memcmp(reply->data, trial->expected, trial->expected_size) == 0;
    assert_right(same_as_openssls);
}

static void check_blob(bool fresh)
{
    memcpy(&trial->follow_up, &trial->request, sizeof(trial->request));
    take_blob(&trial->follow_up, fresh);
    assert_right(submit(&trial->follow_up, false) == KW_SMM_OK);
    check_result();
}

static void check_sealed(void)
{
    check_blob(false);
}

static void check_imported(void)
{
    uint8_t point[KW_SMM_RSA_SIZE];

    if (trial->request.operation != KW_SMM_RSA) {
        size_t size = get_point(trial->key, point, sizeof(point));
        assert_right(reply->data_size == size && memcmp(reply->data, point, size) == 0);
    }
    check_blob(true);
}

static void empty_cache(void)
{
    ck_assert(kw_smm_start(root));
}

static void fill_cache(void)
{
    memcpy(&trial->follow_up, &trial->request, sizeof(trial->request));
    trial->follow_up.operation = KW_SMM_OPEN;
    empty_cache();
    ck_assert_uint_eq(submit(&trial->follow_up, false), KW_SMM_OK);
}

/* Submits the request once for each place at each step. It must be refused, or pass `check`. */
static void flip_everywhere(const kw_smm_message *request, void (*before)(void),
                            void (*check)(void))
{
    trial->step = trial->place = 0;
    do {
        if (before != NULL)
            before();
        trial->steps_passed = 0;
        trial->flipped = TARGETS;
        if (submit(request, true) == KW_SMM_OK) {
            check();
        } else {
            assert_right(trial->flipped != TARGETS);
            assert_right(reply->data_size == 0 && reply->blob_size == 0);
            trial->caught[trial->flipped]++;
        }
        trial->place = trial->flipped == TARGETS ? 0 : trial->place + 1;
        trial->step += trial->place == 0;
    } while (trial->place > 0 || trial->step < trial->steps_passed);
    ck_assert(trial->caught[SECRET] > 0 && trial->caught[PUBLIC] > 0 && trial->caught[BUFFER] > 0 &&
              trial->caught[FRESH] > 0);
}

START_TEST(no_flipped_bit_lets_a_wrong_or_related_result_out)
{
    prepare(&uses[_i / 2]);
    flip_everywhere(&trial->request, _i % 2 == 0 ? empty_cache : fill_cache, check_result);
    ck_assert_uint_gt(trial->caught[RESULT], 0);
    /* A digest of zeros cannot be searched for. It gets its flips as a call's buffer. */
    ck_assert(trial->caught[MESSAGE] > 0 || uses[_i / 2].digest == ZERO);
}
END_TEST

START_TEST(no_flipped_bit_makes_an_import_give_another_key)
{
    prepare(&uses[_i]);
    flip_everywhere(&trial->import, NULL, check_imported);
}
END_TEST

START_TEST(no_flipped_bit_makes_sealing_give_another_key)
{
    prepare(&uses[_i]);
    memcpy(trial->marks[MESSAGE], trial->seal.binding, MARK_SIZE);
    flip_everywhere(&trial->seal, NULL, check_sealed);
    ck_assert_uint_gt(trial->caught[MESSAGE], 0);
}
END_TEST

void add_smm_fault_tests(TCase *tests)
{
    wrap_curves();
    tcase_add_loop_test(tests, no_flipped_bit_lets_a_wrong_or_related_result_out, 0,
                        2 * sizeof(uses) / sizeof(uses[0]));
    tcase_add_loop_test(tests, no_flipped_bit_makes_an_import_give_another_key, 0, KEY_TYPES);
    tcase_add_loop_test(tests, no_flipped_bit_makes_sealing_give_another_key, 0, KEY_TYPES);
}
