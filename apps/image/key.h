/* Loading keys as any application does, so that OpenSSL's config decides where one lives. */
#pragma once

#include "portable/verifier.h"

#include <openssl/types.h>

/* Starts as {0}. Free it also after a failure. */
typedef struct kw_image_key {
    EVP_PKEY *private; /* NULL if a public key was loaded */
    kw_image_trusted_key public;
} kw_image_key;

/* `name` is a file, or a URI that a provider knows. A certificate will do for a public key. */
bool kw_image_key_load_private(kw_image_key *key, const char *name);
bool kw_image_key_load_public(kw_image_key *key, const char *name);

void kw_image_key_free(const kw_image_key *key);
