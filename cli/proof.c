#include "proof.h"

#include "core/crypto.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#define DIGEST "SHA256"
#define SHARED_SECRET_LIMIT 128

static kw_status check_signature(const kw_keyfile *file, const char *digest, kw_span message,
                                 kw_span signature)
{
    kw_status status = KW_OK;
    EVP_MD_CTX *verifier = EVP_MD_CTX_new();

    if (verifier == NULL || EVP_DigestVerifyInit_ex(verifier, NULL, digest, kw_crypto_context(),
                                                    NULL, file->public, NULL) != 1)
        status = kw_fail_crypto(KW_ERROR_INTERNAL, "cannot verify a signature");
    else if (EVP_DigestVerify(verifier, signature.data, signature.size, message.data,
                              message.size) != 1)
        status = kw_fail(KW_ERROR_DAMAGED, "its signature does not match the public key");
    EVP_MD_CTX_free(verifier);
    return status;
}

static kw_status prove_by_signing(kw_key *key, const kw_keyfile *file)
{
    kw_family family = file->spec.type->family;
    uint8_t challenge[32];
    uint8_t hash[SHA256_DIGEST_LENGTH];
    const kw_span message = {challenge, sizeof(challenge)};
    kw_buffer signature = {0};

    if (RAND_bytes_ex(kw_crypto_context(), challenge, sizeof(challenge), 0) != 1 ||
        !EVP_Q_digest(kw_crypto_context(), DIGEST, NULL, challenge, sizeof(challenge), hash, NULL))
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot make a message to sign");

    const kw_request whole = {.operation = KW_SIGN, .input = message};
    const kw_request hashed = {
        .operation = KW_SIGN,
        .input = {hash, sizeof(hash)},
        .padding = family == KW_FAMILY_RSA ? KW_PADDING_PKCS1 : KW_PADDING_ABSENT,
        .digest = DIGEST,
    };
    bool signs_whole = family == KW_FAMILY_ED25519;
    kw_status status = kw_key_operate(key, signs_whole ? &whole : &hashed, &signature);
    if (status == KW_OK)
        status =
            check_signature(file, signs_whole ? NULL : DIGEST, message, kw_buffer_span(&signature));
    kw_buffer_free(&signature);
    return status;
}

static kw_status prove_by_deriving(kw_key *key, const kw_keyfile *file)
{
    EVP_PKEY *peer = NULL;
    EVP_PKEY_CTX *exchange = NULL;
    uint8_t *point = NULL;
    uint8_t expected[SHARED_SECRET_LIMIT];
    size_t expected_size = sizeof(expected);
    kw_buffer secret = {0};

    kw_status status = kw_key_spec_generate(&file->spec, &peer);
    if (status != KW_OK)
        goto done;
    size_t point_size = EVP_PKEY_get1_encoded_public_key(peer, &point);
    exchange = EVP_PKEY_CTX_new_from_pkey(kw_crypto_context(), peer, NULL);
    if (point_size == 0 || exchange == NULL || EVP_PKEY_derive_init(exchange) != 1 ||
        EVP_PKEY_derive_set_peer(exchange, file->public) != 1 ||
        EVP_PKEY_derive(exchange, expected, &expected_size) != 1) {
        status = kw_fail_crypto(KW_ERROR_INTERNAL, "cannot agree on a secret with the public key");
        goto done;
    }
    const kw_request request = {.operation = KW_DERIVE, .input = {point, point_size}};
    status = kw_key_operate(key, &request, &secret);
    if (status == KW_OK &&
        (secret.size != expected_size || CRYPTO_memcmp(secret.data, expected, expected_size) != 0))
        status = kw_fail(KW_ERROR_DAMAGED, "its shared secret does not match the public key");
done:
    OPENSSL_cleanse(expected, sizeof(expected));
    kw_buffer_free(&secret);
    OPENSSL_free(point);
    EVP_PKEY_CTX_free(exchange);
    EVP_PKEY_free(peer);
    return status;
}

kw_status kw_prove_slot(const kw_route *route, const kw_keyfile *file)
{
    char holder[KW_HOLDER_TEXT_SIZE];
    kw_key *key = NULL;

    kw_status status = kw_backend_load(route->backend, file, &key);
    if (status == KW_OK)
        status = kw_key_type_can(file->spec.type, KW_SIGN) ? prove_by_signing(key, file)
                                                           : prove_by_deriving(key, file);
    kw_key_unload(key);
    if (status != KW_OK)
        return kw_fail_within(status, "%s cannot use the key",
                              kw_holder_text(&route->holder, holder));
    return KW_OK;
}

kw_status kw_prove_contents(const kw_holders *holders, kw_span contents)
{
    kw_keyfile *file = NULL;

    kw_status status = kw_keyfile_from_contents(contents, &file);
    for (size_t i = 0; status == KW_OK && i < holders->count; i++)
        status = kw_prove_slot(&holders->routes[i], file);
    kw_keyfile_free(file);
    return status;
}
