/* What an application does with a key. */
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>

/* Exits 1, printing OpenSSL's errors. */
_Noreturn void give_up(const char *what);

static inline void expect(bool condition, const char *what)
{
    if (!condition)
        give_up(what);
}

/* A library context that has read the config, or NULL. */
OSSL_LIB_CTX *configured_context(const char *config);

/* The key in a PEM file, or NULL. */
EVP_PKEY *load_key(OSSL_LIB_CTX *library, const char *path);

/*
 * Each returns false if `key` reports a failure, and exits if it gives a wrong result. `twin` is
 * the same key as an ordinary one, which judges the result in the default library context.
 */
bool signs(OSSL_LIB_CTX *library, EVP_PKEY *key, EVP_PKEY *twin);
bool decrypts(OSSL_LIB_CTX *library, EVP_PKEY *key, EVP_PKEY *twin);
bool derives(OSSL_LIB_CTX *library, EVP_PKEY *key, EVP_PKEY *twin);

long open_descriptors(void);
