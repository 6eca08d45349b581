/* Signing and verifying a top hash, in the fixed-size forms that an image stores. */
#pragma once

#include "portable/format.h"

#include <openssl/types.h>

/* 0 for a key that cannot sign images. */
kw_image_scheme kw_signature_scheme(const EVP_PKEY *key);
size_t kw_signature_size(const EVP_PKEY *key);

/* One private operation. A failure leaves its cause on OpenSSL's error queue. */
bool kw_signature_make(EVP_PKEY *key, kw_image_hash_id id, const uint8_t *top, uint8_t *signature);

/* `key` is an EVP_PKEY. */
bool kw_signature_check(void *key, kw_image_hash_id id, const uint8_t *top,
                        const uint8_t *signature);
