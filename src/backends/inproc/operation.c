#include "backends/inproc/operation.h"

#include "core/crypto.h"

#include <openssl/core_names.h>

/* Parameters for an RSA operation, and the values that they point to. */
typedef struct rsa_params {
    OSSL_PARAM list[6];
    kw_request request;
    int mode;
    int salt_length;
} rsa_params;

/* Signatures and ciphers use the same names for the parameters that they share. */
static const OSSL_PARAM *build_rsa_params(const kw_request *original, rsa_params *params)
{
    kw_request *request = &params->request;
    OSSL_PARAM *next = params->list;

    if (original->padding == KW_PADDING_ABSENT)
        return NULL;
    *request = *original;
    params->salt_length = (int)request->salt_length;
    params->mode = kw_padding_to_openssl(request->padding);
    *next++ = OSSL_PARAM_construct_int(OSSL_PKEY_PARAM_PAD_MODE, &params->mode);
    if (request->digest[0] != '\0')
        *next++ = OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_DIGEST, request->digest, 0);
    if (request->mgf1_digest[0] != '\0')
        *next++ =
            OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_MGF1_DIGEST, request->mgf1_digest, 0);
    if (request->padding == KW_PADDING_PSS)
        *next++ = OSSL_PARAM_construct_int(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, &params->salt_length);
    if (request->padding == KW_PADDING_OAEP && request->label.size > 0)
        *next++ = OSSL_PARAM_construct_octet_string(
            OSSL_ASYM_CIPHER_PARAM_OAEP_LABEL, (void *)request->label.data, request->label.size);
    if (request->padding == KW_PADDING_TLS) {
        *next++ = OSSL_PARAM_construct_uint64(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION,
                                              &request->tls_client_version);
        *next++ = OSSL_PARAM_construct_uint64(OSSL_ASYM_CIPHER_PARAM_TLS_NEGOTIATED_VERSION,
                                              &request->tls_negotiated_version);
    }
    *next = OSSL_PARAM_construct_end();
    return params->list;
}

static kw_status sign_message(EVP_PKEY *key, kw_span message, uint8_t *output, size_t *size)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done =
        context != NULL &&
        EVP_DigestSignInit_ex(context, NULL, NULL, kw_crypto_context(), NULL, key, NULL) == 1 &&
        EVP_DigestSign(context, output, size, message.data, message.size) == 1;

    EVP_MD_CTX_free(context);
    return done ? KW_OK : kw_fail_crypto(KW_ERROR_INVALID, "cannot sign");
}

static kw_status sign_digest(EVP_PKEY_CTX *context, const kw_request *request, uint8_t *output,
                             size_t *size)
{
    rsa_params params;

    if (EVP_PKEY_sign_init_ex(context, build_rsa_params(request, &params)) != 1 ||
        EVP_PKEY_sign(context, output, size, request->input.data, request->input.size) != 1)
        return kw_fail_crypto(KW_ERROR_INVALID, "cannot sign");
    return KW_OK;
}

static kw_status decrypt(EVP_PKEY_CTX *context, const kw_request *request, uint8_t *output,
                         size_t *size)
{
    rsa_params params;

    if (EVP_PKEY_decrypt_init_ex(context, build_rsa_params(request, &params)) != 1)
        return kw_fail_crypto(KW_ERROR_INVALID, "cannot decrypt with these parameters");
    /* The reason stays out of the message: it would tell one kind of bad padding from another. */
    if (EVP_PKEY_decrypt(context, output, size, request->input.data, request->input.size) != 1)
        return kw_fail(KW_ERROR_DECRYPT, "decryption failed");
    return KW_OK;
}

static kw_status derive(EVP_PKEY_CTX *context, const kw_request *request, uint8_t *output,
                        size_t *size)
{
    EVP_PKEY *peer = NULL;
    kw_status status =
        kw_crypto_decode_peer(EVP_PKEY_CTX_get0_pkey(context), request->input, &peer);

    if (status == KW_OK &&
        (EVP_PKEY_derive_init(context) != 1 || EVP_PKEY_derive_set_peer_ex(context, peer, 0) != 1 ||
         EVP_PKEY_derive(context, output, size) != 1))
        status = kw_fail_crypto(KW_ERROR_INVALID, "cannot derive with the peer's public key");
    EVP_PKEY_free(peer);
    return status;
}

static kw_status run(EVP_PKEY *key, const kw_request *request, uint8_t *output, size_t *size)
{
    static kw_status (*const operations[KW_OPERATION_COUNT])(EVP_PKEY_CTX *, const kw_request *,
                                                             uint8_t *, size_t *) = {
        [KW_SIGN] = sign_digest,
        [KW_DECRYPT] = decrypt,
        [KW_DERIVE] = derive,
    };
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(kw_crypto_context(), key, NULL);

    if (context == NULL)
        return kw_fail_memory();
    kw_status status = operations[request->operation](context, request, output, size);
    EVP_PKEY_CTX_free(context);
    return status;
}

kw_status kw_inproc_operate(EVP_PKEY *key, const kw_key_type *type, const kw_request *request,
                            kw_buffer *result)
{
    size_t size = (size_t)EVP_PKEY_get_size(key);
    uint8_t *output = kw_buffer_reserve(result, size);

    if (output == NULL)
        return kw_fail_memory();
    kw_status status = type->family == KW_FAMILY_ED25519
                           ? sign_message(key, request->input, output, &size)
                           : run(key, request, output, &size);
    if (status == KW_OK)
        result->size += size;
    return status;
}
