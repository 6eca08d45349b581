/*
 * Usage: by_name URI PROVIDER...
 *
 * Signs a hash of zeros as .NET's OpenKeyFromProvider does: in a library context that has read no
 * config, with providers loaded by name and the key opened by OSSL_STORE. A PROVIDER of "-" opens
 * the URI once before the rest are loaded.
 */
#include <openssl/err.h>
#include <openssl/provider.h>
#include <openssl/store.h>
#include <string.h>

#define PROVIDER_LIMIT 4

static EVP_PKEY *open_key(OSSL_LIB_CTX *library, const char *uri)
{
    OSSL_STORE_CTX *store = OSSL_STORE_open_ex(uri, library, NULL, NULL, NULL, NULL, NULL, NULL);
    EVP_PKEY *key = NULL;

    while (store != NULL && key == NULL && !OSSL_STORE_eof(store)) {
        OSSL_STORE_INFO *item = OSSL_STORE_load(store);
        if (item == NULL)
            break;
        key = OSSL_STORE_INFO_get1_PKEY(item);
        OSSL_STORE_INFO_free(item);
    }
    OSSL_STORE_close(store);
    return key;
}

int main(int argc, char **argv)
{
    OSSL_LIB_CTX *library = OSSL_LIB_CTX_new();
    OSSL_PROVIDER *providers[PROVIDER_LIMIT] = {0};
    unsigned char hash[32] = {0};
    unsigned char signature[1024];
    size_t size = sizeof(signature);

    if (argc < 3 || argc > 2 + PROVIDER_LIMIT)
        return 2;
    for (int i = 2; i < argc; i++) {
        if (strcmp(argv[i], "-") == 0)
            EVP_PKEY_free(open_key(library, argv[1]));
        else
            providers[i - 2] = OSSL_PROVIDER_load(library, argv[i]);
    }

    EVP_PKEY *key = open_key(library, argv[1]);
    EVP_PKEY_CTX *context = key != NULL ? EVP_PKEY_CTX_new_from_pkey(library, key, NULL) : NULL;
    int done = context != NULL && EVP_PKEY_sign_init(context) == 1 &&
               EVP_PKEY_CTX_set_signature_md(context, EVP_sha256()) == 1 &&
               EVP_PKEY_sign(context, signature, &size, hash, sizeof(hash)) == 1 &&
               fwrite(signature, 1, size, stdout) == size;

    ERR_print_errors_fp(stderr);
    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(key);
    for (int i = 0; i < PROVIDER_LIMIT && argc > 2 + i; i++) {
        if (providers[i] != NULL)
            OSSL_PROVIDER_unload(providers[i]);
    }
    OSSL_LIB_CTX_free(library);
    return !done;
}
