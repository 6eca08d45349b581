/*
 * Deciding whether an image is genuine. Begin, add every block's digest to `tree`, and finish. No
 * byte of the payload can be trusted until finishing gives KW_IMAGE_GOOD.
 */
#pragma once

#include "tree.h"

/* The public key that the caller trusts. */
typedef struct kw_image_trusted_key {
    kw_image_scheme scheme;
    size_t signature_size;
    const uint8_t *der; /* its SubjectPublicKeyInfo */
    size_t der_size;
    void *state;
    /* Must also refuse an ECDSA signature whose s is more than half the curve's order. */
    bool (*verify)(void *state, kw_image_hash_id id, const uint8_t *top, const uint8_t *signature);
} kw_image_trusted_key;

/* Borrows the prefix and the key. */
typedef struct kw_image_verifier {
    kw_image_header header;
    kw_image_tree tree;
    const uint8_t *signature;
    const kw_image_trusted_key *key;
} kw_image_verifier;

/* `prefix` and `file_size` are as for kw_image_header_read. */
kw_image_verdict kw_image_verifier_begin(kw_image_verifier *verifier, const uint8_t *prefix,
                                         uint64_t file_size, const kw_image_trusted_key *key,
                                         const kw_image_hash *hash);

kw_image_verdict kw_image_verifier_finish(kw_image_verifier *verifier);
