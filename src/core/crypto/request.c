#include "core/crypto/request.h"

#include <openssl/rsa.h>
#include <string.h>

static const struct {
    const char *name;
    int mode;
} paddings[KW_PADDING_COUNT] = {
    [KW_PADDING_ABSENT] = {"", 0},
    [KW_PADDING_RAW] = {"raw", RSA_NO_PADDING},
    [KW_PADDING_PKCS1] = {"pkcs1", RSA_PKCS1_PADDING},
    [KW_PADDING_PSS] = {"pss", RSA_PKCS1_PSS_PADDING},
    [KW_PADDING_X931] = {"x931", RSA_X931_PADDING},
    [KW_PADDING_OAEP] = {"oaep", RSA_PKCS1_OAEP_PADDING},
    [KW_PADDING_TLS] = {"tls", RSA_PKCS1_WITH_TLS_PADDING},
};

bool kw_request_is_variant(const kw_request *request)
{
    return request->nonce_type != 0 || request->context.size > 0 ||
           (request->instance[0] != '\0' && strcasecmp(request->instance, "Ed25519") != 0);
}

const char *kw_operation_name(kw_operation operation)
{
    static const char *const names[KW_OPERATION_COUNT] = {
        [KW_SIGN] = "sign",
        [KW_DECRYPT] = "decrypt",
        [KW_DERIVE] = "derive",
    };

    return names[operation];
}

const char *kw_padding_name(kw_padding padding)
{
    return paddings[padding].name;
}

kw_status kw_padding_parse(const char *name, kw_padding *padding)
{
    for (*padding = 0; *padding < KW_PADDING_COUNT; (*padding)++) {
        if (strcmp(paddings[*padding].name, name) == 0)
            return KW_OK;
    }
    return kw_fail(KW_ERROR_UNSUPPORTED, "unknown RSA padding '%s'", name);
}

int kw_padding_to_openssl(kw_padding padding)
{
    return paddings[padding].mode;
}

kw_status kw_padding_from_openssl(int mode, kw_padding *padding)
{
    for (*padding = KW_PADDING_RAW; *padding < KW_PADDING_COUNT; (*padding)++) {
        if (paddings[*padding].mode == mode)
            return KW_OK;
    }
    return kw_fail(KW_ERROR_UNSUPPORTED, "unknown RSA padding mode %d", mode);
}
