/* The hashes of an image: one for each block, in any order or all at once, and the top hash over
 * them. */
#pragma once

#include "format.h"

/* The caller's hash function, with the state of one computation. `finish` writes the digest. */
typedef struct kw_image_hash {
    void *state;
    bool (*begin)(void *state, kw_image_hash_id id);
    bool (*update)(void *state, const uint8_t *data, size_t size);
    bool (*finish)(void *state, uint8_t *digest);
} kw_image_hash;

/* For a block that is in pieces: give them to the hash's `update`, and then call its `finish`. */
bool kw_image_begin_block(const kw_image_hash *hash, kw_image_hash_id id, uint64_t index);
bool kw_image_hash_block(const kw_image_hash *hash, kw_image_hash_id id, uint64_t index,
                         const uint8_t *block, size_t size, uint8_t *digest);

/* Gives a header's `key_hash`, from a SubjectPublicKeyInfo in DER. */
bool kw_image_hash_key(const kw_image_hash *hash, kw_image_hash_id id, const uint8_t *key,
                       size_t size, uint8_t key_hash[KW_IMAGE_LONGEST_DIGEST]);

/* A failure is remembered, and reported by kw_image_tree_finish. */
typedef struct kw_image_tree {
    kw_image_hash hash; /* in use until the tree is finished, so blocks need another */
    size_t digest_size;
    uint64_t blocks_left;
    bool failed;
} kw_image_tree;

void kw_image_tree_begin(kw_image_tree *tree, const kw_image_hash *hash,
                         const kw_image_header *header);

/* Takes the digests of the next `count` blocks, one after another with no gaps. */
void kw_image_tree_add(kw_image_tree *tree, const uint8_t *digests, size_t count);

/* False too unless exactly the header's number of blocks were added. */
bool kw_image_tree_finish(kw_image_tree *tree, uint8_t *digest);
