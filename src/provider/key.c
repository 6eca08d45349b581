#include "provider/key.h"

#include "core/crypto/context.h"

#include <stdlib.h>
#include <string.h>

kw_provider_key *kw_provider_key_new(kw_provider *provider, const kw_algorithm *algorithm)
{
    kw_provider_key *key = calloc(1, sizeof(*key));

    if (key != NULL) {
        key->references = 1;
        key->provider = provider;
        key->algorithm = algorithm;
    }
    return key;
}

kw_provider_key *kw_provider_key_share(kw_provider_key *key)
{
    if (key != NULL)
        key->references++;
    return key;
}

void kw_provider_key_release(kw_provider_key *key)
{
    if (key == NULL || --key->references > 0)
        return;
    kw_secret_release(key->secret);
    EVP_PKEY_free(key->public);
    free(key);
}

static kw_status replace_public(kw_provider_key *key, EVP_PKEY *copy, bool copied, bool has_public)
{
    if (!copied) {
        EVP_PKEY_free(copy);
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot copy the %s key", key->algorithm->name);
    }
    EVP_PKEY_free(key->public);
    key->public = copy;
    key->has_public = has_public;
    return KW_OK;
}

kw_status kw_provider_key_copy_parameters(kw_provider_key *key, const EVP_PKEY *source)
{
    EVP_PKEY *copy = EVP_PKEY_new();

    return replace_public(key, copy, copy != NULL && EVP_PKEY_copy_parameters(copy, source) == 1,
                          false);
}

kw_status kw_provider_key_copy_public(kw_provider_key *key, const EVP_PKEY *source)
{
    EVP_PKEY_CTX *context = kw_crypto_key_maker(key->algorithm->name);
    OSSL_PARAM *params = NULL;
    EVP_PKEY *copy = NULL;
    bool copied = context != NULL && EVP_PKEY_todata(source, EVP_PKEY_PUBLIC_KEY, &params) == 1 &&
                  EVP_PKEY_fromdata_init(context) == 1 &&
                  EVP_PKEY_fromdata(context, &copy, EVP_PKEY_PUBLIC_KEY, params) == 1;

    OSSL_PARAM_free(params);
    EVP_PKEY_CTX_free(context);
    return replace_public(key, copy, copied, true);
}

EVP_PKEY_CTX *kw_provider_key_context(const kw_provider_key *key)
{
    if (key == NULL || key->public == NULL)
        return NULL;
    return EVP_PKEY_CTX_new_from_pkey(kw_crypto_context(), key->public, NULL);
}

kw_status kw_provider_key_operate(const kw_provider_key *key, const kw_request *request,
                                  uint8_t *output, size_t *size, size_t capacity)
{
    kw_buffer result = {0};
    kw_status status = kw_secret_operate(key->secret, request, &result);

    if (status == KW_OK && result.size > capacity)
        status = kw_fail(KW_ERROR_INTERNAL, "the backend's result is longer than this key allows");
    if (status == KW_OK) {
        if (result.size > 0)
            memcpy(output, result.data, result.size);
        *size = result.size;
    }
    kw_buffer_free(&result);
    return status;
}

kw_status kw_provider_key_refuse_export(void)
{
    return kw_fail(KW_ERROR_DENIED,
                   "a Keyward key's private part cannot be exported" KW_EXPORT_FIX);
}
