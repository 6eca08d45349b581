/* Key encapsulation. Decapsulating is for RSA (RSASVE, NIST SP 800-56B), as a raw decryption. */
#include "provider/context.h"

#include <openssl/core_names.h>

static int encapsulate_init(void *context, void *key, const OSSL_PARAM params[])
{
    return kw_operation_context_start(context, key, EVP_PKEY_encapsulate_init, params);
}

static int encapsulate(void *context, uint8_t *wrapped, size_t *wrapped_size, uint8_t *secret,
                       size_t *size)
{
    return EVP_PKEY_encapsulate(((kw_operation_context *)context)->shadow, wrapped, wrapped_size,
                                secret, size);
}

static int decapsulate_init(void *context, void *key, const OSSL_PARAM params[])
{
    const kw_operation_context *self = context;

    if (!kw_operation_context_restart(context, key))
        return 0;
    if (self->key->algorithm != &kw_algorithm_rsa)
        return kw_provider_result(self->provider,
                                  kw_fail(KW_ERROR_UNSUPPORTED,
                                          "a Keyward %s key cannot decapsulate" KW_FIX
                                          "derive a secret instead, or use an RSA key",
                                          self->key->algorithm->name));
    return kw_operation_context_start(context, NULL, EVP_PKEY_decapsulate_init, params);
}

static int decapsulate(void *context, uint8_t *secret, size_t *size, const uint8_t *wrapped,
                       size_t wrapped_size)
{
    const kw_operation_context *self = context;
    kw_request request = {
        .operation = KW_DECRYPT, .padding = KW_PADDING_RAW, .input = {wrapped, wrapped_size}};
    size_t length = 0;

    if (EVP_PKEY_decapsulate(self->shadow, NULL, &length, wrapped, wrapped_size) != 1)
        return 0;
    /* Before OpenSSL 3.4 callers did not have to say how long their buffer is. */
    kw_status status = secret != NULL && size != NULL && OpenSSL_version_num() >= 0x30400000L
                           ? kw_operation_context_check_room(length, *size)
                           : KW_OK;
    if (status == KW_OK && secret != NULL)
        status = wrapped_size == length
                     ? kw_provider_key_operate(self->key, &request, secret, &length, length)
                     : kw_fail(KW_ERROR_INVALID, "the wrapped key is not as long as the modulus");
    if (status == KW_OK && size != NULL)
        *size = length;
    return kw_provider_result(self->provider, status);
}

static const OSSL_PARAM *settable([[maybe_unused]] void *context, [[maybe_unused]] void *provider)
{
    static const OSSL_PARAM params[] = {OSSL_PARAM_utf8_string(OSSL_KEM_PARAM_OPERATION, NULL, 0),
                                        OSSL_PARAM_END};

    return params;
}

static const OSSL_DISPATCH functions[] = {
    KW_DISPATCH(KEM_NEWCTX, kem_newctx, kw_operation_context_new),
    KW_DISPATCH(KEM_FREECTX, kem_freectx, kw_operation_context_free),
    KW_DISPATCH(KEM_DUPCTX, kem_dupctx, kw_operation_context_duplicate),
    KW_DISPATCH(KEM_ENCAPSULATE_INIT, kem_encapsulate_init, encapsulate_init),
    KW_DISPATCH(KEM_ENCAPSULATE, kem_encapsulate, encapsulate),
    KW_DISPATCH(KEM_DECAPSULATE_INIT, kem_decapsulate_init, decapsulate_init),
    KW_DISPATCH(KEM_DECAPSULATE, kem_decapsulate, decapsulate),
    KW_DISPATCH(KEM_SET_CTX_PARAMS, kem_set_ctx_params, kw_operation_context_set_params),
    KW_DISPATCH(KEM_SETTABLE_CTX_PARAMS, kem_settable_ctx_params, settable),
    KW_DISPATCH_END,
};

const OSSL_ALGORITHM kw_kems[] = {KW_BOTH_NAMES("RSA", functions), {0}};
