#include "hash.h"

/* Small enough to be hashed while it is still in the cache. */
#define PIECE_SIZE 8192

static bool begin(void *state, kw_image_hash_id id)
{
    sha3_384_init(state);
    return id == KW_IMAGE_SHA3_384;
}

static bool update(void *state, const uint8_t *data, size_t size)
{
    sha3_384_update(state, size, data);
    return true;
}

static bool finish(void *state, uint8_t *digest)
{
    sha3_384_digest(state, SHA3_384_DIGEST_SIZE, digest);
    return true;
}

kw_image_hash kw_hash_over(struct sha3_384_ctx *state)
{
    return (kw_image_hash){state, begin, update, finish};
}

void kw_hash_copy(struct sha3_384_ctx *state, uint8_t *to, const uint8_t *from, uint64_t size)
{
    for (uint64_t at = 0; at < size; at += PIECE_SIZE) {
        size_t piece = size - at < PIECE_SIZE ? size - at : PIECE_SIZE;

        __builtin_memcpy(to + at, from + at, piece);
        sha3_384_update(state, piece, to + at);
    }
}
