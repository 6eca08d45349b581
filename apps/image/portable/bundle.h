/* A bundle's manifest, which docs/reference/bundles.md specifies. */
#pragma once

#include "format.h"

#define KW_BUNDLE_MANIFEST_SIZE 2048
/* Linux on RISC-V would cut a longer one. */
#define KW_BUNDLE_LONGEST_CMDLINE 1023
#define KW_BUNDLE_PART_ALIGNMENT ((uint64_t)4096)
#define KW_BUNDLE_KERNEL_ALIGNMENT ((uint64_t)2 * 1024 * 1024)
/* No RISC-V machine has a wider physical address. No sum of a few such numbers overflows. */
#define KW_BUNDLE_ADDRESS_LIMIT ((uint64_t)1 << 56)
#define KW_BUNDLE_KERNEL_HEADER_SIZE 64

/* In the order of the payload. The stored type is one more. */
enum {
    KW_BUNDLE_FIRMWARE,
    KW_BUNDLE_KERNEL,
    KW_BUNDLE_INITRD,
    KW_BUNDLE_DTB,
    KW_BUNDLE_PARTS,
};

/* All zeros for a part that the bundle lacks. */
typedef struct kw_bundle_part {
    uint64_t size;
    uint64_t address;
    uint64_t memory_size; /* what it takes up once it runs */
} kw_bundle_part;

typedef struct kw_bundle {
    uint64_t version;
    kw_bundle_part parts[KW_BUNDLE_PARTS];
    char cmdline[KW_BUNDLE_LONGEST_CMDLINE + 1];
} kw_bundle;

typedef enum kw_bundle_verdict {
    KW_BUNDLE_GOOD,
    KW_BUNDLE_NOT_A_BUNDLE,
    KW_BUNDLE_UNKNOWN_FORMAT,
    KW_BUNDLE_MALFORMED,
    KW_BUNDLE_NO_KERNEL,
    KW_BUNDLE_BAD_PLACE,
    KW_BUNDLE_OVERLAP,
    KW_BUNDLE_WRONG_LENGTH,
} kw_bundle_verdict;

const char *kw_bundle_part_name(size_t part);
const char *kw_bundle_explain(kw_bundle_verdict verdict);

/* Printable ASCII, and not too long. */
bool kw_bundle_is_cmdline(const char *text);

/* The memory that a RISC-V Linux Image's header asks for, or 0 if this is not such a header. */
uint64_t kw_bundle_kernel_needs(const uint8_t header[KW_BUNDLE_KERNEL_HEADER_SIZE]);

void kw_bundle_write(const kw_bundle *bundle, uint8_t manifest[KW_BUNDLE_MANIFEST_SIZE]);

/*
 * Checks all that does not depend on the machine. `manifest` has the first bytes of a payload of
 * `length`, as many as there are of KW_BUNDLE_MANIFEST_SIZE.
 */
kw_bundle_verdict kw_bundle_read(const uint8_t *manifest, uint64_t length, kw_bundle *bundle);
