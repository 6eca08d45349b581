#include "provider/signature_params.h"

#include <openssl/core_names.h>
#include <openssl/rsa.h>
#include <string.h>

/* RSA_PSS_SALTLEN_AUTO_DIGEST_MAX, from OpenSSL 3.1. */
#define SALT_DIGEST_OR_LESS (-4)

/* NULL also if this algorithm has no such parameter, in which case the shadow has ignored it. */
static const OSSL_PARAM *given(const kw_operation_context *self, const OSSL_PARAM params[],
                               const char *name)
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, name);

    if (param == NULL ||
        OSSL_PARAM_locate_const(EVP_PKEY_CTX_settable_params(self->shadow), name) == NULL)
        return NULL;
    return param;
}

static bool departs_from(const OSSL_PARAM *param, int usual)
{
    int value = 0;

    return param != NULL && (!OSSL_PARAM_get_int(param, &value) || value != usual);
}

bool kw_signature_note(kw_operation_context *self, const OSSL_PARAM params[])
{
    const OSSL_PARAM *instance = given(self, params, KW_PARAM_INSTANCE);
    const OSSL_PARAM *string = given(self, params, KW_PARAM_CONTEXT);
    const OSSL_PARAM *deterministic = given(self, params, KW_PARAM_DETERMINISTIC);
    char *name = self->instance;
    void *bytes = self->context_string;

    if (self->signs && (departs_from(given(self, params, "mu"), 0) ||
                        departs_from(given(self, params, "message-encoding"), 1) ||
                        given(self, params, "test-entropy") != NULL))
        return kw_provider_result(
            self->provider,
            kw_fail(KW_ERROR_UNSUPPORTED,
                    "ML-DSA's mu, message-encoding and test-entropy are not supported"));
    if (deterministic != NULL)
        self->deterministic = departs_from(deterministic, 0);
    return (instance == NULL ||
            OSSL_PARAM_get_utf8_string(instance, &name, sizeof(self->instance))) &&
           (string == NULL ||
            OSSL_PARAM_get_octet_string(string, &bytes, sizeof(self->context_string),
                                        &self->context_size));
}

/* Turns OpenSSL's symbolic lengths into a number of bytes (RFC 8017, section 9.1.1). */
static kw_status resolve_salt(const kw_operation_context *self, int salt, kw_request *request)
{
    int digest_size = (int)request->input.size;
    int most = (EVP_PKEY_get_bits(self->key->public) + 6) / 8 - digest_size - 2;

    if (salt == RSA_PSS_SALTLEN_DIGEST || (salt == SALT_DIGEST_OR_LESS && digest_size < most))
        salt = digest_size;
    else if (salt < 0)
        salt = most;
    if (salt < 0 || salt > most)
        return kw_fail(KW_ERROR_INVALID, "the digest and the PSS salt do not fit in this key");
    request->salt_length = (uint64_t)salt;
    return KW_OK;
}

static kw_status describe_rsa(const kw_operation_context *self, kw_request *request)
{
    int mode = 0;
    int salt = 0;
    OSSL_PARAM params[] = {
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PAD_MODE, &mode),
        OSSL_PARAM_int(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, &salt),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, request->digest,
                               KW_DIGEST_NAME_SIZE - 1),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_MGF1_DIGEST, request->mgf1_digest,
                               KW_DIGEST_NAME_SIZE - 1),
        OSSL_PARAM_END,
    };

    if (EVP_PKEY_CTX_get_params(self->shadow, params) != 1)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot read the signature's parameters");
    kw_status status = kw_padding_from_openssl(mode, &request->padding);
    if (status == KW_OK && request->padding == KW_PADDING_PSS)
        return resolve_salt(self, salt, request);
    request->mgf1_digest[0] = '\0';
    return status;
}

static kw_status describe_ecdsa(const kw_operation_context *self, kw_request *request)
{
    size_t expected = 0;
    OSSL_PARAM params[] = {
        OSSL_PARAM_size_t(OSSL_SIGNATURE_PARAM_DIGEST_SIZE, &expected),
        OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_DIGEST, request->digest,
                               KW_DIGEST_NAME_SIZE - 1),
        OSSL_PARAM_uint64(KW_PARAM_NONCE_TYPE, &request->nonce_type),
        OSSL_PARAM_END,
    };

    if (EVP_PKEY_CTX_get_params(self->shadow, params) != 1)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot read the signature's parameters");
    if (expected != 0 && expected != request->input.size)
        return kw_fail(KW_ERROR_INVALID, "the digest has %zu bytes, and should have %zu",
                       request->input.size, expected);
    return KW_OK;
}

kw_status kw_signature_describe(const kw_operation_context *self, kw_request *request)
{
    const kw_algorithm *algorithm = self->key->algorithm;

    if (self->deferred_digest != NULL)
        return KW_OK;
    if (algorithm == &kw_algorithm_ec)
        return describe_ecdsa(self, request);
    if (algorithm == &kw_algorithm_rsa || algorithm == &kw_algorithm_rsa_pss)
        return describe_rsa(self, request);
    request->nonce_type = self->deterministic;
    request->context = (kw_span){self->context_string, self->context_size};
    memcpy(request->instance, self->instance, sizeof(request->instance));
    return KW_OK;
}
