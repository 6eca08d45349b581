#include "algorithms.h"

#include "vault.h"

#include <bearssl.h>
#include <sodium/crypto_scalarmult_curve25519.h>
#include <sodium/crypto_sign_ed25519.h>
#include <string.h>

#define SIZE_25519 32
#define LONGEST_SCALAR 48
#define LONGEST_HASH_BLOCK 128
#define FACTOR_SIZE (KW_SMM_RSA_SIZE / 2)
#define SHORTEST_MODULUS 256
#define FACTOR_SLACK 16

typedef struct curve {
    int id;
    size_t size;
    const br_ec_impl *code;
    const br_hash_class *hash; /* of the same size; it derives the nonce (RFC 6979) */
} curve;

static const curve *curve_of(const kw_smm_key *key)
{
    static const curve p256 = {BR_EC_secp256r1, 32, &br_ec_p256_m31, &br_sha256_vtable};
    static const curve p384 = {BR_EC_secp384r1, 48, &br_ec_prime_i31, &br_sha384_vtable};

    return key->type == KW_SMM_P256 ? &p256 : &p384;
}

/*
 * BearSSL takes no random numbers for a nonce, but it takes any hash. This one starts with a secret
 * random block, so no nonce is used twice, and each still depends on the key and the digest.
 */
static struct {
    const br_hash_class *plain;
    uint8_t prefix[LONGEST_HASH_BLOCK];
} hedge;

static void start_hedged_hash(const br_hash_class **context)
{
    hedge.plain->init(context);
    hedge.plain->update(context, hedge.prefix, sizeof(hedge.prefix));
}

/* BearSSL does not sign unless the scalar is from 1 to the order less 1. */
static bool sign_digest(const kw_smm_key *key, const uint8_t *digest, uint8_t *signature)
{
    const curve *on = curve_of(key);
    br_ec_private_key private = {on->id, (uint8_t *)key->curve.secret, on->size};
    br_hash_class hedged = *on->hash;

    hedge.plain = on->hash;
    hedged.init = start_hedged_hash;
    return br_ecdsa_i31_sign_raw(on->code, &hedged, digest, &private, signature) != 0;
}

static kw_smm_status accept_ec(kw_smm_key *key)
{
    const curve *on = curve_of(key);
    uint8_t digest[LONGEST_SCALAR] = {1};
    uint8_t signature[2 * LONGEST_SCALAR];

    if (!sign_digest(key, digest, signature))
        return KW_SMM_BAD_KEY;
    on->code->mulgen(key->curve.point, key->curve.secret, on->size, on->id);
    return KW_SMM_OK;
}

/* BearSSL cannot verify with a digest that is zero modulo the order. */
static bool is_verifiable(const curve *on, const uint8_t *digest)
{
    static const uint8_t zero[LONGEST_SCALAR];
    size_t size = 0;
    const uint8_t *order = on->code->order(on->id, &size);

    return memcmp(digest, zero, size) != 0 && memcmp(digest, order, size) != 0;
}

static kw_smm_status sign_ec(const kw_smm_key *key, const kw_smm_message *message,
                             kw_result *result)
{
    const curve *on = curve_of(key);
    br_ec_public_key public = {on->id, (uint8_t *)key->curve.point, 1 + 2 * on->size};

    if (message->data_size != on->size)
        return KW_SMM_BAD_REQUEST;
    result->size = 2 * on->size;

    bool valid = kw_vault_random(hedge.prefix, sizeof(hedge.prefix)) &&
                 sign_digest(key, message->data, result->bytes);
    if (valid && is_verifiable(on, message->data)) {
        memcpy(result->twin, result->bytes, result->size);
        valid = br_ecdsa_i31_vrfy_raw(on->code, message->data, on->size, &public, result->bytes,
                                      result->size);
    } else if (valid) {
        valid = sign_digest(key, message->data, result->twin);
    }
    kw_smm_wipe(hedge.prefix, sizeof(hedge.prefix));
    return valid ? KW_SMM_OK : KW_SMM_FAULT;
}

/* BearSSL's multiplication fails unless the point is uncompressed and on the curve. */
static bool multiply(const kw_smm_key *key, const uint8_t *peer, uint8_t *x)
{
    const curve *on = curve_of(key);
    size_t size = 1 + 2 * on->size;
    uint8_t point[1 + 2 * LONGEST_SCALAR];

    memcpy(point, peer, size);
    bool valid = on->code->mul(point, size, key->curve.secret, on->size, on->id);
    memcpy(x, point + 1, on->size);
    return valid;
}

static kw_smm_status derive_ec(const kw_smm_key *key, const kw_smm_message *message,
                               kw_result *result)
{
    result->size = curve_of(key)->size;
    if (message->data_size != 1 + 2 * result->size || !multiply(key, message->data, result->bytes))
        return KW_SMM_BAD_POINT;
    return multiply(key, message->data, result->twin) ? KW_SMM_OK : KW_SMM_FAULT;
}

/* Signing one message under two public keys would reveal the key, so the point is always ours. */
static kw_smm_status accept_ed25519(kw_smm_key *key)
{
    uint8_t expanded[crypto_sign_ed25519_SECRETKEYBYTES];

    crypto_sign_ed25519_seed_keypair(key->curve.point, expanded, key->curve.secret);
    kw_smm_wipe(expanded, sizeof(expanded));
    return KW_SMM_OK;
}

/*
 * Verifying is not enough. If the message or the nonce changes between the two hashes, the
 * signature can be valid and yet related to another: one R with two values of S gives the key.
 */
static kw_smm_status sign_ed25519(const kw_smm_key *key, const kw_smm_message *message,
                                  kw_result *result)
{
    const uint8_t *text = message->data;
    size_t size = message->data_size;
    uint8_t both[crypto_sign_ed25519_SECRETKEYBYTES];

    memcpy(both, key->curve.secret, SIZE_25519);
    memcpy(both + SIZE_25519, key->curve.point, SIZE_25519);
    bool valid =
        crypto_sign_ed25519_detached(result->bytes, NULL, text, size, both) == 0 &&
        crypto_sign_ed25519_detached(result->twin, NULL, text, size, both) == 0 &&
        crypto_sign_ed25519_verify_detached(result->bytes, text, size, key->curve.point) == 0;
    kw_smm_wipe(both, sizeof(both));
    result->size = crypto_sign_ed25519_BYTES;
    return valid ? KW_SMM_OK : KW_SMM_FAULT;
}

static kw_smm_status accept_x25519(kw_smm_key *key)
{
    return crypto_scalarmult_curve25519_base(key->curve.point, key->curve.secret) == 0
               ? KW_SMM_OK
               : KW_SMM_BAD_KEY;
}

/* libsodium fails for a point of low order. */
static kw_smm_status derive_x25519(const kw_smm_key *key, const kw_smm_message *message,
                                   kw_result *result)
{
    result->size = SIZE_25519;
    if (message->data_size != SIZE_25519 ||
        crypto_scalarmult_curve25519(result->bytes, key->curve.secret, message->data) != 0)
        return KW_SMM_BAD_POINT;
    return crypto_scalarmult_curve25519(result->twin, key->curve.secret, message->data) == 0
               ? KW_SMM_OK
               : KW_SMM_FAULT;
}

/* The lengths of a modulus and of its factors are no secret. */
static size_t length_of(const uint8_t *number, size_t size)
{
    size_t zeros = 0;

    while (zeros < size && number[zeros] == 0)
        zeros++;
    return size - zeros;
}

static uint8_t *tail(const uint8_t *field, size_t size, size_t length)
{
    return (uint8_t *)field + size - length;
}

static br_rsa_private_key private_rsa(const kw_smm_key *key)
{
    size_t n = length_of(key->rsa.n, KW_SMM_RSA_SIZE);
    size_t p = length_of(key->rsa.p, FACTOR_SIZE);
    size_t q = length_of(key->rsa.q, FACTOR_SIZE);
    uint32_t top = *tail(key->rsa.n, KW_SMM_RSA_SIZE, n);

    return (br_rsa_private_key){
        .n_bitlen = (uint32_t)(8 * (n - 1)) + 32 - (uint32_t)__builtin_clz(top),
        .p = tail(key->rsa.p, FACTOR_SIZE, p),
        .plen = p,
        .q = tail(key->rsa.q, FACTOR_SIZE, q),
        .qlen = q,
        .dp = tail(key->rsa.dp, FACTOR_SIZE, p),
        .dplen = p,
        .dq = tail(key->rsa.dq, FACTOR_SIZE, q),
        .dqlen = q,
        .iq = tail(key->rsa.iq, FACTOR_SIZE, p),
        .iqlen = p,
    };
}

/* In a decryption the result is secret. The public operation on it is constant-time too. */
static kw_smm_status run_rsa(const kw_smm_key *key, const uint8_t *block, size_t size,
                             kw_result *result)
{
    br_rsa_private_key private = private_rsa(key);
    uint32_t exponent = __builtin_bswap32(key->exponent);
    br_rsa_public_key public = {tail(key->rsa.n, KW_SMM_RSA_SIZE, size), size, (uint8_t *)&exponent,
                                sizeof(exponent)};
    uint8_t undone[KW_SMM_RSA_SIZE];

    if (memcmp(block, public.n, size) >= 0)
        return KW_SMM_BAD_REQUEST;
    result->size = size;
    memcpy(result->bytes, block, size);
    uint32_t done = br_rsa_i62_private(result->bytes, &private);
    memcpy(result->twin, result->bytes, size);
    memcpy(undone, result->bytes, size);
    done &= br_rsa_i62_public(undone, size, &public);
    return done && memcmp(undone, block, size) == 0 ? KW_SMM_OK : KW_SMM_FAULT;
}

/* Odd and about half as long as the modulus, which is what bounds the work of an operation. */
static bool is_half(const uint8_t *factor, size_t modulus_size)
{
    size_t twice = 2 * length_of(factor, FACTOR_SIZE);

    return factor[FACTOR_SIZE - 1] % 2 == 1 && twice + FACTOR_SLACK >= modulus_size &&
           twice <= modulus_size + FACTOR_SLACK;
}

/* Testing primes would stop the CPUs for seconds. The caller has, and we check every result. */
static kw_smm_status accept_rsa(kw_smm_key *key)
{
    size_t size = length_of(key->rsa.n, KW_SMM_RSA_SIZE);
    uint8_t block[KW_SMM_RSA_SIZE];
    kw_result result;

    if (size < SHORTEST_MODULUS || key->rsa.n[KW_SMM_RSA_SIZE - 1] % 2 == 0 || key->exponent < 3 ||
        !is_half(key->rsa.p, size) || !is_half(key->rsa.q, size))
        return KW_SMM_BAD_KEY;
    if (!kw_vault_random(block, size))
        return KW_SMM_FAULT;
    block[0] = 0;
    return run_rsa(key, block, size, &result) == KW_SMM_OK ? KW_SMM_OK : KW_SMM_BAD_KEY;
}

static kw_smm_status raw_rsa(const kw_smm_key *key, const kw_smm_message *message,
                             kw_result *result)
{
    if (message->data_size != length_of(key->rsa.n, KW_SMM_RSA_SIZE))
        return KW_SMM_BAD_REQUEST;
    return run_rsa(key, message->data, message->data_size, result);
}

const kw_smm_algorithm *kw_smm_algorithm_of(uint32_t type)
{
    static const kw_smm_algorithm algorithms[] = {
        [KW_SMM_P256] = {32, 65, accept_ec, .sign = sign_ec, .derive = derive_ec},
        [KW_SMM_P384] = {48, 97, accept_ec, .sign = sign_ec, .derive = derive_ec},
        [KW_SMM_ED25519] = {SIZE_25519, SIZE_25519, accept_ed25519, .sign = sign_ed25519},
        [KW_SMM_X25519] = {SIZE_25519, SIZE_25519, accept_x25519, .derive = derive_x25519},
        [KW_SMM_RSA_KEY] = {0, 0, accept_rsa, .rsa = raw_rsa},
    };

    if (type < KW_SMM_P256 || type > KW_SMM_RSA_KEY)
        return NULL;
    /* No speculation past that check: the caller chose the index. */
    __asm__ volatile("lfence" : : : "memory");
    return &algorithms[type];
}
