#include "verifier.h"

kw_image_verdict kw_image_verifier_begin(kw_image_verifier *verifier, const uint8_t *prefix,
                                         uint64_t file_size, const kw_image_trusted_key *key,
                                         const kw_image_hash *hash)
{
    const kw_image_header *header = &verifier->header;
    uint8_t key_hash[KW_IMAGE_LONGEST_DIGEST];

    /* So that a caller who overlooks a failure here cannot finish with success. */
    *verifier = (kw_image_verifier){.tree.failed = true, .key = key};
    kw_image_verdict verdict = kw_image_header_read(prefix, file_size, &verifier->header);
    if (verdict != KW_IMAGE_GOOD)
        return verdict;
    if (!kw_image_hash_key(hash, header->hash, key->der, key->der_size, key_hash))
        return KW_IMAGE_HASH_FAILED;
    if (__builtin_memcmp(key_hash, header->key_hash, sizeof(key_hash)) != 0)
        return KW_IMAGE_ANOTHER_KEY;
    if (header->scheme != key->scheme || header->signature_size != key->signature_size)
        return KW_IMAGE_BAD_HEADER;
    verifier->signature = prefix + KW_IMAGE_HEADER_SIZE;
    /* A header that reads has one encoding, so this hashes the very bytes of the file. */
    kw_image_tree_begin(&verifier->tree, hash, header);
    return KW_IMAGE_GOOD;
}

kw_image_verdict kw_image_verifier_finish(kw_image_verifier *verifier)
{
    const kw_image_trusted_key *key = verifier->key;
    uint8_t top[KW_IMAGE_LONGEST_DIGEST];

    if (!kw_image_tree_finish(&verifier->tree, top))
        return KW_IMAGE_HASH_FAILED;
    return key->verify(key->state, verifier->header.hash, top, verifier->signature)
               ? KW_IMAGE_GOOD
               : KW_IMAGE_BAD_SIGNATURE;
}
