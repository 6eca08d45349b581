/* Every RSA padding, for holders that offer only the raw private operation. Thread-safe. */
#pragma once

#include "core/crypto/software.h"

#define KW_RSA_MAX_SIZE (KW_RSA_MAX_BITS / 8)

/* The raw operation's input or result, as long as the modulus. A result may be secret: wipe it. */
typedef struct kw_rsa_block {
    uint8_t bytes[KW_RSA_MAX_SIZE];
    size_t size;
} kw_rsa_block;

/* What pads for one key, kept since making it costs as much as a signature. Starts as {0}. */
typedef struct kw_rsa_padder {
    EVP_PKEY *_Atomic identity;
    kw_prepared *_Atomic prepared;
} kw_rsa_padder;

void kw_rsa_padder_free(kw_rsa_padder *padder);

/* Turns a request to sign or decrypt into the raw operation's input. */
kw_status kw_raw_rsa_begin(const EVP_PKEY *public, kw_rsa_padder *padder, const kw_request *request,
                           kw_rsa_block *input);

/* Whether `result` is this key's signature of `input`. Not for decryption: it is not constant-time.
 */
bool kw_raw_rsa_is_signature(EVP_PKEY *public, const kw_rsa_block *input,
                             const kw_rsa_block *result);

/* Turns the raw operation's result into the request's. */
kw_status kw_raw_rsa_finish(const EVP_PKEY *public, const kw_request *request,
                            const kw_rsa_block *raw, kw_buffer *result);
