#include "format.h"

#define MAGIC "KWIMAGE\n"

/* Where each field of the header starts. */
enum {
    AT_VERSION = 8,
    AT_HASH = 10,
    AT_SCHEME = 12,
    AT_SIGNATURE_SIZE = 14,
    AT_LENGTH = 16,
    AT_BLOCK_SIZE = 24,
    AT_RESERVED = 28,
    AT_KEY_HASH = 32,
};

size_t kw_image_digest_size(kw_image_hash_id hash)
{
    static const uint8_t sizes[KW_IMAGE_LAST_HASH + 1] = {
        [KW_IMAGE_SHA3_256] = 32, [KW_IMAGE_SHA3_384] = 48, [KW_IMAGE_SHA3_512] = 64,
        [KW_IMAGE_SHA256] = 32,   [KW_IMAGE_SHA384] = 48,   [KW_IMAGE_SHA512] = 64,
    };

    return hash <= KW_IMAGE_LAST_HASH ? sizes[hash] : 0;
}

uint64_t kw_image_block_count(const kw_image_header *header)
{
    if (header->block_size == 0)
        return 0;
    return header->length / header->block_size + (header->length % header->block_size != 0);
}

uint32_t kw_image_block_length(const kw_image_header *header, uint64_t index)
{
    if (index >= kw_image_block_count(header))
        return 0;
    uint64_t left = header->length - index * header->block_size;
    return left < header->block_size ? (uint32_t)left : header->block_size;
}

void kw_image_put_number(uint8_t *place, size_t size, uint64_t number)
{
    for (size_t i = 0; i < size; i++, number >>= 8)
        place[i] = (uint8_t)number;
}

uint64_t kw_image_get_number(const uint8_t *place, size_t size)
{
    uint64_t number = 0;

    while (size > 0)
        number = number << 8 | place[--size];
    return number;
}

static bool is_zero(const uint8_t *bytes, size_t from, size_t to)
{
    while (from < to && bytes[from] == 0)
        from++;
    return from == to;
}

void kw_image_header_write(const kw_image_header *header, uint8_t bytes[KW_IMAGE_HEADER_SIZE])
{
    __builtin_memcpy(bytes, MAGIC, AT_VERSION);
    kw_image_put_number(bytes + AT_VERSION, 2, header->version);
    kw_image_put_number(bytes + AT_HASH, 2, header->hash);
    kw_image_put_number(bytes + AT_SCHEME, 2, header->scheme);
    kw_image_put_number(bytes + AT_SIGNATURE_SIZE, 2, header->signature_size);
    kw_image_put_number(bytes + AT_LENGTH, 8, header->length);
    kw_image_put_number(bytes + AT_BLOCK_SIZE, 4, header->block_size);
    kw_image_put_number(bytes + AT_RESERVED, 4, 0);
    __builtin_memcpy(bytes + AT_KEY_HASH, header->key_hash, sizeof(header->key_hash));
}

static kw_image_verdict check_fields(const uint8_t *prefix, const kw_image_header *header)
{
    size_t digest_size = kw_image_digest_size(header->hash);

    if (header->version != KW_IMAGE_VERSION)
        return KW_IMAGE_UNKNOWN_VERSION;
    if (digest_size == 0 || header->scheme == 0 || header->scheme > KW_IMAGE_LAST_SCHEME)
        return KW_IMAGE_UNKNOWN_ALGORITHM;
    bool valid =
        header->block_size >= KW_IMAGE_SMALLEST_BLOCK &&
        header->block_size <= KW_IMAGE_LARGEST_BLOCK && header->signature_size > 0 &&
        header->signature_size <= KW_IMAGE_LONGEST_SIGNATURE &&
        is_zero(prefix, AT_RESERVED, AT_KEY_HASH) &&
        is_zero(prefix, AT_KEY_HASH + digest_size, KW_IMAGE_HEADER_SIZE) &&
        is_zero(prefix, KW_IMAGE_HEADER_SIZE + header->signature_size, KW_IMAGE_PREFIX_SIZE);
    return valid ? KW_IMAGE_GOOD : KW_IMAGE_BAD_HEADER;
}

kw_image_verdict kw_image_header_read(const uint8_t *prefix, uint64_t file_size,
                                      kw_image_header *header)
{
    *header = (kw_image_header){0};
    if (file_size < AT_VERSION || __builtin_memcmp(prefix, MAGIC, AT_VERSION) != 0)
        return KW_IMAGE_NOT_AN_IMAGE;
    if (file_size < KW_IMAGE_PREFIX_SIZE)
        return KW_IMAGE_CUT_SHORT;
    header->version = (uint16_t)kw_image_get_number(prefix + AT_VERSION, 2);
    header->hash = (kw_image_hash_id)kw_image_get_number(prefix + AT_HASH, 2);
    header->scheme = (kw_image_scheme)kw_image_get_number(prefix + AT_SCHEME, 2);
    header->signature_size = (uint16_t)kw_image_get_number(prefix + AT_SIGNATURE_SIZE, 2);
    header->length = kw_image_get_number(prefix + AT_LENGTH, 8);
    header->block_size = (uint32_t)kw_image_get_number(prefix + AT_BLOCK_SIZE, 4);
    __builtin_memcpy(header->key_hash, prefix + AT_KEY_HASH, sizeof(header->key_hash));

    kw_image_verdict verdict = check_fields(prefix, header);
    uint64_t length = file_size - KW_IMAGE_PREFIX_SIZE;
    if (verdict == KW_IMAGE_GOOD && length != header->length)
        return length < header->length ? KW_IMAGE_CUT_SHORT : KW_IMAGE_EXTENDED;
    return verdict;
}

uint64_t kw_image_size_within(const uint8_t *prefix, uint64_t capacity)
{
    if (capacity < KW_IMAGE_PREFIX_SIZE)
        return capacity;
    uint64_t length = kw_image_get_number(prefix + AT_LENGTH, 8);
    return length < capacity - KW_IMAGE_PREFIX_SIZE ? KW_IMAGE_PREFIX_SIZE + length : capacity;
}
