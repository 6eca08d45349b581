#include "backends/inproc/ed25519.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <sodium.h>

/*
 * Signing one message under two public keys would reveal the seed. This one cannot be chosen:
 * OpenSSL computed it from the seed.
 */
static bool get_pair(const EVP_PKEY *key, uint8_t pair[crypto_sign_ed25519_SECRETKEYBYTES])
{
    /* Not EVP_PKEY_get_raw_private_key, which frees a copy of the seed without wiping it. */
    OSSL_PARAM params[] = {
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PRIV_KEY, pair, crypto_sign_ed25519_SEEDBYTES),
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, pair + crypto_sign_ed25519_SEEDBYTES,
                                crypto_sign_ed25519_PUBLICKEYBYTES),
        OSSL_PARAM_END,
    };

    return EVP_PKEY_get_params(key, params) == 1 && OSSL_PARAM_modified(&params[0]) &&
           OSSL_PARAM_modified(&params[1]);
}

kw_status kw_ed25519_sign(const EVP_PKEY *key, kw_span message, kw_buffer *result)
{
    uint8_t pair[crypto_sign_ed25519_SECRETKEYBYTES];
    uint8_t *signature = kw_buffer_reserve(result, crypto_sign_ed25519_BYTES);

    if (signature == NULL)
        return kw_fail_memory();
    bool done =
        sodium_init() >= 0 && get_pair(key, pair) &&
        crypto_sign_ed25519_detached(signature, NULL, message.data, message.size, pair) == 0;
    sodium_memzero(pair, sizeof(pair));
    if (!done)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot sign");
    result->size += crypto_sign_ed25519_BYTES;
    return KW_OK;
}
