#include "signature.h"

#include "digest.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <string.h>

#define FEWEST_RSA_BITS 2048

static bool is_on_nist_curve(const EVP_PKEY *key)
{
    char group[32] = "";

    return EVP_PKEY_get_group_name(key, group, sizeof(group), NULL) == 1 &&
           (strcmp(group, SN_X9_62_prime256v1) == 0 || strcmp(group, SN_secp384r1) == 0 ||
            strcmp(group, SN_secp521r1) == 0);
}

kw_image_scheme kw_signature_scheme(const EVP_PKEY *key)
{
    if (EVP_PKEY_is_a(key, "ED25519"))
        return KW_IMAGE_ED25519;
    if (EVP_PKEY_is_a(key, "EC") && is_on_nist_curve(key))
        return KW_IMAGE_ECDSA;
    if (EVP_PKEY_is_a(key, "RSA") && EVP_PKEY_get_bits(key) >= FEWEST_RSA_BITS &&
        EVP_PKEY_get_size(key) <= KW_IMAGE_LONGEST_SIGNATURE)
        return KW_IMAGE_RSA;
    return 0;
}

size_t kw_signature_size(const EVP_PKEY *key)
{
    return (size_t)(kw_signature_scheme(key) == KW_IMAGE_ECDSA
                        ? (EVP_PKEY_get_bits(key) + 7) / 8 * 2
                        : EVP_PKEY_get_size(key));
}

/* To ECDSA and RSA the top hash is a digest that is already made. */
static EVP_PKEY_CTX *start(EVP_PKEY *key, kw_image_hash_id id,
                           int (*init)(EVP_PKEY_CTX *, const OSSL_PARAM[]))
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, key, NULL);
    OSSL_PARAM for_rsa[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, (char *)kw_digest_name(id),
                                         0),
        OSSL_PARAM_construct_utf8_string(OSSL_SIGNATURE_PARAM_PAD_MODE,
                                         OSSL_PKEY_RSA_PAD_MODE_PKCSV15, 0),
        OSSL_PARAM_END,
    };

    if (context != NULL && init(context, EVP_PKEY_is_a(key, "RSA") ? for_rsa : NULL) == 1)
        return context;
    EVP_PKEY_CTX_free(context);
    return NULL;
}

/* (r, s) and (r, n - s) are equally valid. An image may have only the lower, so that it has one
 * form. */
static BIGNUM *lower_of(const EVP_PKEY *key, const BIGNUM *s)
{
    BIGNUM *other = NULL;

    if (s != NULL && EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_EC_ORDER, &other) == 1 &&
        BN_sub(other, other, s) && (BN_cmp(other, s) < 0 || BN_copy(other, s) != NULL))
        return other;
    BN_free(other);
    return NULL;
}

static bool pair_from_der(const EVP_PKEY *key, const uint8_t *der, size_t size, uint8_t *pair)
{
    int half = (int)kw_signature_size(key) / 2;
    ECDSA_SIG *numbers = d2i_ECDSA_SIG(NULL, &der, (long)size);
    BIGNUM *s = numbers != NULL ? lower_of(key, ECDSA_SIG_get0_s(numbers)) : NULL;
    bool done = s != NULL && BN_bn2binpad(ECDSA_SIG_get0_r(numbers), pair, half) == half &&
                BN_bn2binpad(s, pair + half, half) == half;

    BN_free(s);
    ECDSA_SIG_free(numbers);
    return done;
}

/* Gives the size, or 0. */
static size_t pair_to_der(const EVP_PKEY *key, const uint8_t *pair,
                          uint8_t der[KW_IMAGE_LONGEST_SIGNATURE])
{
    int half = (int)kw_signature_size(key) / 2;
    ECDSA_SIG *numbers = ECDSA_SIG_new();
    BIGNUM *r = BN_bin2bn(pair, half, NULL);
    BIGNUM *s = BN_bin2bn(pair + half, half, NULL);
    BIGNUM *lower = lower_of(key, s);
    int size = 0;

    if (numbers != NULL && lower != NULL && BN_cmp(lower, s) == 0 &&
        ECDSA_SIG_set0(numbers, r, s) == 1) {
        size = i2d_ECDSA_SIG(numbers, &der);
    } else {
        BN_free(r);
        BN_free(s);
    }
    BN_free(lower);
    ECDSA_SIG_free(numbers);
    return size > 0 ? (size_t)size : 0;
}

bool kw_signature_make(EVP_PKEY *key, kw_image_hash_id id, const uint8_t *top, uint8_t *signature)
{
    kw_image_scheme scheme = kw_signature_scheme(key);
    size_t top_size = kw_image_digest_size(id);
    uint8_t made[KW_IMAGE_LONGEST_SIGNATURE];
    size_t size = sizeof(made);
    bool done;

    if (scheme == KW_IMAGE_ED25519) {
        EVP_MD_CTX *context = EVP_MD_CTX_new();
        done = context != NULL && EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
               EVP_DigestSign(context, made, &size, top, top_size) == 1;
        EVP_MD_CTX_free(context);
    } else {
        EVP_PKEY_CTX *context = start(key, id, EVP_PKEY_sign_init_ex);
        done = context != NULL && EVP_PKEY_sign(context, made, &size, top, top_size) == 1;
        EVP_PKEY_CTX_free(context);
    }
    if (done && scheme == KW_IMAGE_ECDSA)
        return pair_from_der(key, made, size, signature);
    if (!done || size != kw_signature_size(key))
        return false;
    memcpy(signature, made, size);
    return true;
}

bool kw_signature_check(void *key, kw_image_hash_id id, const uint8_t *top,
                        const uint8_t *signature)
{
    kw_image_scheme scheme = kw_signature_scheme(key);
    size_t top_size = kw_image_digest_size(id);
    size_t size = kw_signature_size(key);
    uint8_t der[KW_IMAGE_LONGEST_SIGNATURE];
    bool valid;

    if (scheme == KW_IMAGE_ECDSA) {
        size = pair_to_der(key, signature, der);
        signature = der;
    }
    if (scheme == KW_IMAGE_ED25519) {
        EVP_MD_CTX *context = EVP_MD_CTX_new();
        valid = context != NULL && EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
                EVP_DigestVerify(context, signature, size, top, top_size) == 1;
        EVP_MD_CTX_free(context);
    } else {
        EVP_PKEY_CTX *context = start(key, id, EVP_PKEY_verify_init_ex);
        valid = context != NULL && EVP_PKEY_verify(context, signature, size, top, top_size) == 1;
        EVP_PKEY_CTX_free(context);
    }
    return valid;
}
