/* RSA encryption, which stays in this process, and decryption. */
#include "provider/context.h"

#include "core/crypto/context.h"

#include <openssl/core_names.h>
#include <stdio.h>

static int encrypt_init(void *context, void *key, const OSSL_PARAM params[])
{
    return kw_operation_context_start(context, key, EVP_PKEY_encrypt_init_ex, params);
}

static int decrypt_init(void *context, void *key, const OSSL_PARAM params[])
{
    return kw_operation_context_start(context, key, EVP_PKEY_decrypt_init_ex, params);
}

static int encrypt_data(void *context, uint8_t *output, size_t *size, size_t capacity,
                        const uint8_t *input, size_t input_size)
{
    *size = capacity;
    return EVP_PKEY_encrypt(((kw_operation_context *)context)->shadow, output, size, input,
                            input_size);
}

static kw_status describe_oaep(const kw_operation_context *self, kw_request *request)
{
    void *label = NULL;
    OSSL_PARAM params[] = {
        OSSL_PARAM_octet_ptr(OSSL_ASYM_CIPHER_PARAM_OAEP_LABEL, &label, 0),
        OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_OAEP_DIGEST, request->digest,
                               KW_DIGEST_NAME_SIZE - 1),
        OSSL_PARAM_utf8_string(OSSL_ASYM_CIPHER_PARAM_MGF1_DIGEST, request->mgf1_digest,
                               KW_DIGEST_NAME_SIZE - 1),
        OSSL_PARAM_END,
    };

    if (EVP_PKEY_CTX_get_params(self->shadow, params) != 1)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot read the OAEP parameters");
    if (label != NULL)
        request->label = (kw_span){label, params[0].return_size};
    /* RFC 8017's defaults, spelt out so that no backend needs to know them. */
    if (request->digest[0] == '\0')
        snprintf(request->digest, KW_DIGEST_NAME_SIZE, "SHA1");
    if (request->mgf1_digest[0] == '\0')
        snprintf(request->mgf1_digest, KW_DIGEST_NAME_SIZE, "%s", request->digest);
    return KW_OK;
}

static kw_status describe(const kw_operation_context *self, kw_request *request)
{
    int mode = 0;
    unsigned implicit_rejection = 0; /* and so it stays, in an OpenSSL that lacks it */
    OSSL_PARAM params[] = {
        OSSL_PARAM_uint(KW_PARAM_IMPLICIT_REJECTION, &implicit_rejection),
        OSSL_PARAM_int(OSSL_ASYM_CIPHER_PARAM_PAD_MODE, &mode),
        OSSL_PARAM_uint64(OSSL_ASYM_CIPHER_PARAM_TLS_CLIENT_VERSION, &request->tls_client_version),
        OSSL_PARAM_uint64(OSSL_ASYM_CIPHER_PARAM_TLS_NEGOTIATED_VERSION,
                          &request->tls_negotiated_version),
        OSSL_PARAM_END,
    };

    if (EVP_PKEY_CTX_get_params(self->shadow, params) != 1)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot read the cipher's parameters");
    kw_status status = kw_padding_from_openssl(mode, &request->padding);
    /* The holder may have another OpenSSL, so it is told either way. */
    if (status == KW_OK && request->padding == KW_PADDING_PKCS1) {
        request->implicit_rejection = implicit_rejection != 0;
        request->explicit_rejection = implicit_rejection == 0;
    }
    if (status == KW_OK && request->padding == KW_PADDING_OAEP)
        status = describe_oaep(self, request);
    return status;
}

static int decrypt_data(void *context, uint8_t *output, size_t *size, size_t capacity,
                        const uint8_t *input, size_t input_size)
{
    const kw_operation_context *self = context;
    kw_request request = {.operation = KW_DECRYPT, .input = {input, input_size}};
    size_t longest = 0;

    if (EVP_PKEY_decrypt(self->shadow, NULL, &longest, input, input_size) != 1)
        return 0;
    if (output == NULL) {
        *size = longest;
        return 1;
    }
    kw_status status = kw_operation_context_check_room(longest, capacity);
    if (status == KW_OK && self->key->algorithm == &kw_algorithm_rsa)
        status = describe(self, &request);
    if (status == KW_OK)
        status = kw_provider_key_operate(self->key, &request, output, size, capacity);
    return kw_provider_result(self->provider, status);
}

/* The lists are the default provider's, and are static. */
static const OSSL_PARAM *list_params(const kw_operation_context *self,
                                     const OSSL_PARAM *(*of_context)(const EVP_PKEY_CTX *),
                                     const OSSL_PARAM *(*of_method)(const EVP_ASYM_CIPHER *))
{
    if (self != NULL && self->shadow != NULL)
        return of_context(self->shadow);

    EVP_ASYM_CIPHER *cipher = EVP_ASYM_CIPHER_fetch(kw_crypto_context(), "RSA", NULL);
    const OSSL_PARAM *params = of_method(cipher);
    EVP_ASYM_CIPHER_free(cipher);
    return params;
}

static const OSSL_PARAM *gettable(void *context, [[maybe_unused]] void *provider)
{
    return list_params(context, EVP_PKEY_CTX_gettable_params, EVP_ASYM_CIPHER_gettable_ctx_params);
}

static const OSSL_PARAM *settable(void *context, [[maybe_unused]] void *provider)
{
    return list_params(context, EVP_PKEY_CTX_settable_params, EVP_ASYM_CIPHER_settable_ctx_params);
}

static const OSSL_DISPATCH functions[] = {
    KW_DISPATCH(ASYM_CIPHER_NEWCTX, asym_cipher_newctx, kw_operation_context_new),
    KW_DISPATCH(ASYM_CIPHER_FREECTX, asym_cipher_freectx, kw_operation_context_free),
    KW_DISPATCH(ASYM_CIPHER_DUPCTX, asym_cipher_dupctx, kw_operation_context_duplicate),
    KW_DISPATCH(ASYM_CIPHER_ENCRYPT_INIT, asym_cipher_encrypt_init, encrypt_init),
    KW_DISPATCH(ASYM_CIPHER_ENCRYPT, asym_cipher_encrypt, encrypt_data),
    KW_DISPATCH(ASYM_CIPHER_DECRYPT_INIT, asym_cipher_decrypt_init, decrypt_init),
    KW_DISPATCH(ASYM_CIPHER_DECRYPT, asym_cipher_decrypt, decrypt_data),
    KW_DISPATCH(ASYM_CIPHER_GET_CTX_PARAMS, asym_cipher_get_ctx_params,
                kw_operation_context_get_params),
    KW_DISPATCH(ASYM_CIPHER_GETTABLE_CTX_PARAMS, asym_cipher_gettable_ctx_params, gettable),
    KW_DISPATCH(ASYM_CIPHER_SET_CTX_PARAMS, asym_cipher_set_ctx_params,
                kw_operation_context_set_params),
    KW_DISPATCH(ASYM_CIPHER_SETTABLE_CTX_PARAMS, asym_cipher_settable_ctx_params, settable),
    KW_DISPATCH_END,
};

const OSSL_ALGORITHM kw_ciphers[] = {
    KW_BOTH_NAMES("RSA", functions),
    KW_BOTH_NAMES("SM2", functions),
    {0},
};
