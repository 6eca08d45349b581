#include "tree.h"

/* The first byte of what is hashed. A public key's is 0x30. */
enum {
    TAG_BLOCK = 0,
    TAG_HEADER = 1,
    TAG_ROOT = 2
};

static bool hash_two(const kw_image_hash *hash, kw_image_hash_id id, const uint8_t *first,
                     size_t first_size, const uint8_t *second, size_t second_size, uint8_t *digest)
{
    return hash->begin(hash->state, id) && hash->update(hash->state, first, first_size) &&
           hash->update(hash->state, second, second_size) && hash->finish(hash->state, digest);
}

bool kw_image_begin_block(const kw_image_hash *hash, kw_image_hash_id id, uint64_t index)
{
    uint8_t label[1 + sizeof(index)] = {TAG_BLOCK};

    kw_image_put_number(label + 1, sizeof(index), index);
    return hash->begin(hash->state, id) && hash->update(hash->state, label, sizeof(label));
}

bool kw_image_hash_block(const kw_image_hash *hash, kw_image_hash_id id, uint64_t index,
                         const uint8_t *block, size_t size, uint8_t *digest)
{
    return kw_image_begin_block(hash, id, index) && hash->update(hash->state, block, size) &&
           hash->finish(hash->state, digest);
}

bool kw_image_hash_key(const kw_image_hash *hash, kw_image_hash_id id, const uint8_t *key,
                       size_t size, uint8_t key_hash[KW_IMAGE_LONGEST_DIGEST])
{
    __builtin_memset(key_hash, 0, KW_IMAGE_LONGEST_DIGEST);
    return hash->begin(hash->state, id) && hash->update(hash->state, key, size) &&
           hash->finish(hash->state, key_hash);
}

void kw_image_tree_begin(kw_image_tree *tree, const kw_image_hash *hash,
                         const kw_image_header *header)
{
    uint8_t tag = TAG_HEADER;
    uint8_t bytes[KW_IMAGE_HEADER_SIZE];
    uint8_t start[1 + KW_IMAGE_LONGEST_DIGEST] = {TAG_ROOT};

    *tree = (kw_image_tree){
        .hash = *hash,
        .digest_size = kw_image_digest_size(header->hash),
        .blocks_left = kw_image_block_count(header),
    };
    kw_image_header_write(header, bytes);
    tree->failed = !hash_two(hash, header->hash, &tag, 1, bytes, sizeof(bytes), start + 1) ||
                   !hash->begin(hash->state, header->hash) ||
                   !hash->update(hash->state, start, 1 + tree->digest_size);
}

void kw_image_tree_add(kw_image_tree *tree, const uint8_t *digests, size_t count)
{
    tree->failed = tree->failed || count > tree->blocks_left ||
                   !tree->hash.update(tree->hash.state, digests, count * tree->digest_size);
    tree->blocks_left -= count;
}

bool kw_image_tree_finish(kw_image_tree *tree, uint8_t *digest)
{
    return !tree->failed && tree->blocks_left == 0 && tree->hash.finish(tree->hash.state, digest);
}
