#include "core/crypto/context.h"

#include <openssl/provider.h>
#include <pthread.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static OSSL_LIB_CTX *context;
static OSSL_PROVIDER *provider;

static void create_context(void)
{
    context = OSSL_LIB_CTX_new();
    if (context != NULL)
        provider = OSSL_PROVIDER_load(context, "default");
}

kw_status kw_crypto_start(void)
{
    pthread_once(&once, create_context);
    if (provider == NULL)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot load OpenSSL's default provider");
    return KW_OK;
}

void kw_crypto_stop(void)
{
    OSSL_PROVIDER_unload(provider);
    OSSL_LIB_CTX_free(context);
    provider = NULL;
    context = NULL;
}

OSSL_LIB_CTX *kw_crypto_context(void)
{
    return context;
}

OSSL_PROVIDER *kw_crypto_provider(void)
{
    return provider;
}
