/* SHA3-384, the only hash that a stage accepts. */
#pragma once

#include "image/portable/tree.h"

#include <nettle/sha3.h>

kw_image_hash kw_hash_over(struct sha3_384_ctx *state);

/* Reads `from` once, and hashes the copy. Whoever changes `from` meanwhile gains nothing. */
void kw_hash_copy(struct sha3_384_ctx *state, uint8_t *to, const uint8_t *from, uint64_t size);
