/*
 * The signed image's prefix, which docs/reference/images.md specifies. Like everything in this
 * folder it is freestanding: no I/O, heap, threads or library, so that a boot stage can compile it
 * as it is.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KW_IMAGE_VERSION 1
/* The prefix is the header, the signature and zeros. The payload follows it. */
#define KW_IMAGE_HEADER_SIZE 96
#define KW_IMAGE_PREFIX_SIZE 4096
#define KW_IMAGE_LONGEST_DIGEST 64
#define KW_IMAGE_LONGEST_SIGNATURE 2048
#define KW_IMAGE_SMALLEST_BLOCK 64
#define KW_IMAGE_LARGEST_BLOCK (16 * 1024 * 1024)

/* These two are stored in images. They are not enums, which some compilers make one byte wide. */
typedef uint16_t kw_image_hash_id;
enum {
    KW_IMAGE_SHA3_256 = 1,
    KW_IMAGE_SHA3_384 = 2,
    KW_IMAGE_SHA3_512 = 3,
    KW_IMAGE_SHA256 = 4,
    KW_IMAGE_SHA384 = 5,
    KW_IMAGE_SHA512 = 6,
    KW_IMAGE_LAST_HASH = KW_IMAGE_SHA512,
};

typedef uint16_t kw_image_scheme;
enum {
    KW_IMAGE_ED25519 = 1,
    KW_IMAGE_ECDSA = 2,
    KW_IMAGE_RSA = 3,
    KW_IMAGE_LAST_SCHEME = KW_IMAGE_RSA,
};

typedef enum kw_image_verdict {
    KW_IMAGE_GOOD,
    KW_IMAGE_NOT_AN_IMAGE,
    KW_IMAGE_UNKNOWN_VERSION,
    KW_IMAGE_UNKNOWN_ALGORITHM,
    KW_IMAGE_BAD_HEADER,
    KW_IMAGE_CUT_SHORT,
    KW_IMAGE_EXTENDED,
    KW_IMAGE_ANOTHER_KEY,
    KW_IMAGE_BAD_SIGNATURE,
    KW_IMAGE_HASH_FAILED,
} kw_image_verdict;

typedef struct kw_image_header {
    uint16_t version;
    kw_image_hash_id hash;
    kw_image_scheme scheme;
    uint16_t signature_size;
    uint32_t block_size;
    uint64_t length; /* of the payload */
    uint8_t key_hash[KW_IMAGE_LONGEST_DIGEST];
} kw_image_header;

/* 0 for an unknown hash. */
size_t kw_image_digest_size(kw_image_hash_id hash);
uint64_t kw_image_block_count(const kw_image_header *header);
/* Only the last block can be shorter than the header's block size. 0 for one beyond that. */
uint32_t kw_image_block_length(const kw_image_header *header, uint64_t index);

void kw_image_put_number(uint8_t *place, size_t size, uint64_t number);
uint64_t kw_image_get_number(const uint8_t *place, size_t size);

void kw_image_header_write(const kw_image_header *header, uint8_t bytes[KW_IMAGE_HEADER_SIZE]);

/*
 * Checks all that needs no key. `prefix` has the file's first bytes, as many as there are of
 * KW_IMAGE_PREFIX_SIZE. After a failure `header` has the fields that were read, for a message.
 */
kw_image_verdict kw_image_header_read(const uint8_t *prefix, uint64_t file_size,
                                      kw_image_header *header);

/*
 * A `file_size` for an image at the start of a larger area, such as a partition: what its header
 * claims, but never more than `capacity`, so that one that claims more is found to be cut short.
 */
uint64_t kw_image_size_within(const uint8_t *prefix, uint64_t capacity);
