#define OPENSSL_SUPPRESS_DEPRECATED
#include "core/crypto/engine.h"

#include "core/base/bytes.h"

#include <openssl/core_dispatch.h>
#include <openssl/provider.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#if OPENSSL_VERSION_MAJOR < 4 && !defined(OPENSSL_NO_ENGINE)
#include <openssl/engine.h>

bool kw_engine_takes_keys(void)
{
    static const int types[] = {EVP_PKEY_RSA, EVP_PKEY_EC, EVP_PKEY_RSA_PSS, EVP_PKEY_ED25519,
                                EVP_PKEY_X25519};

    for (size_t i = 0; i < KW_COUNT(types); i++) {
        ENGINE *engine = ENGINE_get_pkey_meth_engine(types[i]);
        if (engine != NULL) {
            ENGINE_finish(engine);
            return true;
        }
    }
    return false;
}
#else
bool kw_engine_takes_keys(void)
{
    return false;
}
#endif

#define MANAGER_LIMIT 64
#define NAMES_SIZE 256

static pthread_once_t once = PTHREAD_ONCE_INIT;
static OSSL_PROVIDER *_Atomic original;
static OSSL_ALGORITHM managers[MANAGER_LIMIT + 1];
static OSSL_LIB_CTX *context;

static const OSSL_ALGORITHM *query([[maybe_unused]] void *provider, int operation, int *no_store)
{
    *no_store = 0;
    return operation == OSSL_OP_KEYMGMT
               ? managers
               : OSSL_PROVIDER_query_operation(original, operation, no_store);
}

static int start([[maybe_unused]] const OSSL_CORE_HANDLE *handle,
                 [[maybe_unused]] const OSSL_DISPATCH *core, const OSSL_DISPATCH **out,
                 void **provider)
{
    static const OSSL_DISPATCH functions[] = {
        {OSSL_FUNC_PROVIDER_QUERY_OPERATION, (void (*)(void))query}, {0}};

    *out = functions;
    *provider = OSSL_PROVIDER_get0_provider_ctx(original);
    return 1;
}

static void create_context(void)
{
    static char names[MANAGER_LIMIT][NAMES_SIZE];
    int no_store = 0;
    const OSSL_ALGORITHM *rows =
        OSSL_PROVIDER_query_operation(original, OSSL_OP_KEYMGMT, &no_store);

    for (size_t i = 0; i < MANAGER_LIMIT && rows[i].algorithm_names != NULL; i++) {
        const char *usual = rows[i].algorithm_names;

        snprintf(names[i], NAMES_SIZE, KW_ENGINE_PROOF "%.*s:%s", (int)strcspn(usual, ":"), usual,
                 usual);
        managers[i] = rows[i];
        managers[i].algorithm_names = names[i];
    }
    context = OSSL_LIB_CTX_new();
    if (context != NULL && (OSSL_PROVIDER_add_builtin(context, "renamed", start) != 1 ||
                            OSSL_PROVIDER_load(context, "renamed") == NULL)) {
        OSSL_LIB_CTX_free(context);
        context = NULL;
    }
}

OSSL_LIB_CTX *kw_engine_proof_context(OSSL_PROVIDER *source)
{
    original = source;
    pthread_once(&once, create_context);
    return context;
}
