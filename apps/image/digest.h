/* An image's hash functions, from libcrypto. */
#pragma once

#include "portable/tree.h"

#define KW_DIGEST_NAMES "sha3-256, sha3-384, sha3-512, sha256, sha384 or sha512"

/* Both OpenSSL and the command line know these names. 0 is for one that is none of them. */
const char *kw_digest_name(kw_image_hash_id id);
kw_image_hash_id kw_digest_named(const char *name);

/* For one thread at a time. Without memory, it is a hash that always fails. */
kw_image_hash kw_digest_new(void);
void kw_digest_free(const kw_image_hash *hash);
