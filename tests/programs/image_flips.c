/* Usage: image_flips PUBKEY IMAGE. Verifies a small image in memory, with each bit changed in turn.
 */
#include "../../apps/image/digest.h"
#include "../../apps/image/key.h"

#include <stdio.h>
#include <stdlib.h>

/* As a boot stage would, with the image at the start of a larger partition. */
static bool is_genuine(const uint8_t *image, size_t capacity, const kw_image_trusted_key *key,
                       const kw_image_hash *for_root, const kw_image_hash *for_blocks)
{
    kw_image_verifier verifier;
    const kw_image_header *header = &verifier.header;
    uint64_t size = kw_image_size_within(image, capacity);

    if (kw_image_verifier_begin(&verifier, image, size, key, for_root) != KW_IMAGE_GOOD)
        return false;
    for (uint64_t index = 0; index < kw_image_block_count(header); index++) {
        size_t start = KW_IMAGE_PREFIX_SIZE + index * header->block_size;
        size_t length = kw_image_block_length(header, index);
        uint8_t digest[KW_IMAGE_LONGEST_DIGEST];

        if (!kw_image_hash_block(for_blocks, header->hash, index, image + start, length, digest))
            return false;
        kw_image_tree_add(&verifier.tree, digest, 1);
    }
    return kw_image_verifier_finish(&verifier) == KW_IMAGE_GOOD;
}

int main(int argc, char **argv)
{
    static uint8_t image[2 * KW_IMAGE_PREFIX_SIZE];
    FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
    kw_image_key key = {0};

    if (file == NULL || !kw_image_key_load_public(&key, argv[1]))
        return EXIT_FAILURE;
    size_t size = fread(image, 1, sizeof(image), file);
    kw_image_hash hashes[] = {kw_digest_new(), kw_digest_new()};
    size_t accepted = 0;

    for (size_t bit = 0; bit < 8 * size; bit++) {
        image[bit / 8] ^= 1 << bit % 8;
        accepted += is_genuine(image, sizeof(image), &key.public, &hashes[0], &hashes[1]);
        image[bit / 8] ^= 1 << bit % 8;
    }
    printf("%s as it is, and %zu of %zu changes\n",
           is_genuine(image, sizeof(image), &key.public, &hashes[0], &hashes[1]) ? "accepted"
                                                                                 : "refused",
           accepted, 8 * size);
    kw_digest_free(&hashes[0]);
    kw_digest_free(&hashes[1]);
    kw_image_key_free(&key);
    fclose(file);
    return EXIT_SUCCESS;
}
