#include "load.h"

#include "console.h"
#include "cpu.h"
#include "hash.h"
#include "trust.h"

#include <stdatomic.h>

/* The tree takes digests in order, so that of block N waits in bin N % BINS. */
#define BINS 512

static const uint8_t *payload;
static uint8_t prefix[KW_IMAGE_PREFIX_SIZE];
static uint8_t manifest[KW_BUNDLE_MANIFEST_SIZE];
static kw_bundle bundle;
static kw_image_verifier verifier;
static struct sha3_384_ctx tree_state;
static uint64_t block_count;

static atomic_ulong taken, added, hashed_by[KW_CPU_SEATS];
static struct {
    atomic_ulong filled; /* the block's number plus one */
    uint8_t digest[SHA3_384_DIGEST_SIZE];
} bins[BINS];

static void require_good(kw_image_verdict verdict)
{
    static const char *const texts[] = {
        [KW_IMAGE_NOT_AN_IMAGE] = "this is not a signed image",
        [KW_IMAGE_UNKNOWN_VERSION] = "the image has an unknown format version",
        [KW_IMAGE_UNKNOWN_ALGORITHM] = "the image names an unknown algorithm",
        [KW_IMAGE_BAD_HEADER] = "the image's header is damaged",
        [KW_IMAGE_CUT_SHORT] = "the image is cut short",
        [KW_IMAGE_EXTENDED] = "the image is too long",
        [KW_IMAGE_ANOTHER_KEY] = "the image is signed with another key",
        [KW_IMAGE_BAD_SIGNATURE] = "the signature does not match: the image was changed",
        [KW_IMAGE_HASH_FAILED] = "the image's hash is not sha3-384",
    };

    if (verdict != KW_IMAGE_GOOD)
        kw_boot_refuse("%s", texts[verdict]);
}

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void kw_load_check_place(const kw_layout *layout, const char *what, kw_range range)
{
    const char *objection = kw_layout_objection(layout, range);

    if (objection != NULL)
        kw_boot_refuse("the %s, %lu bytes at 0x%lx, %s", what, range.size, range.start, objection);
}

const kw_bundle *kw_load_begin(const kw_layout *layout)
{
    const uint8_t *image = kw_cpu_pointer(layout->source.start);
    kw_image_hash hash = kw_hash_over(&tree_state);

    __builtin_memcpy(prefix, image, least(sizeof(prefix), layout->source.size));
    uint64_t size = kw_image_size_within(prefix, layout->source.size);
    require_good(kw_image_verifier_begin(&verifier, prefix, size, &kw_trust_key, &hash));

    payload = image + sizeof(prefix);
    __builtin_memcpy(manifest, payload, least(sizeof(manifest), verifier.header.length));
    kw_bundle_verdict verdict = kw_bundle_read(manifest, verifier.header.length, &bundle);
    if (verdict != KW_BUNDLE_GOOD)
        kw_boot_refuse("%s", kw_bundle_explain(verdict));
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        kw_range place = {bundle.parts[i].address, bundle.parts[i].memory_size};

        if (place.size > 0)
            kw_load_check_place(layout, kw_bundle_part_name(i), place);
    }
    block_count = kw_image_block_count(&verifier.header);
    return &bundle;
}

/* A block may span the manifest and several parts. The manifest is the copy that was parsed. */
static void load_block(uint64_t index, uint8_t *digest)
{
    struct sha3_384_ctx state;
    kw_image_hash hash = kw_hash_over(&state);
    uint64_t at = index * verifier.header.block_size;
    uint64_t end = at + kw_image_block_length(&verifier.header, index);
    uint64_t part_start = sizeof(manifest);

    kw_image_begin_block(&hash, KW_IMAGE_SHA3_384, index);
    if (at < part_start) {
        hash.update(&state, manifest + at, least(end, part_start) - at);
        at = least(end, part_start);
    }
    for (const kw_bundle_part *part = bundle.parts; at < end; part_start += part++->size) {
        uint64_t stop = least(end, part_start + part->size);

        if (at < stop) {
            kw_hash_copy(&state, kw_cpu_pointer(part->address + (at - part_start)), payload + at,
                         stop - at);
            at = stop;
        }
    }
    hash.finish(&state, digest);
}

/* For seat 0 alone. */
static void add_what_is_ready(void)
{
    for (uint64_t next = added; bins[next % BINS].filled == next + 1; added = ++next)
        kw_image_tree_add(&verifier.tree, bins[next % BINS].digest, 1);
}

void kw_load_help(size_t seat)
{
    for (uint64_t index; (index = taken++) < block_count;) {
        do {
            if (seat == 0)
                add_what_is_ready();
        } while (index - added >= BINS);
        load_block(index, bins[index % BINS].digest);
        hashed_by[seat]++;
        bins[index % BINS].filled = index + 1;
    }
}

static void check_kernel_fits(const kw_bundle_part *kernel)
{
    if (kernel->size >= KW_BUNDLE_KERNEL_HEADER_SIZE &&
        kw_bundle_kernel_needs(kw_cpu_pointer(kernel->address)) > kernel->memory_size)
        kw_boot_refuse("the kernel needs more memory than the manifest gives it");
}

void kw_load_finish(void)
{
    kw_load_help(0);
    /* A block is never taken from a slow hart, which could then write it after it was verified. */
    while (added < block_count)
        add_what_is_ready();
    require_good(kw_image_verifier_finish(&verifier));
    if (bundle.version < kw_trust_min_version)
        kw_boot_refuse("version %lu is below the minimum, %lu", bundle.version,
                       kw_trust_min_version);
    check_kernel_fits(&bundle.parts[KW_BUNDLE_KERNEL]);
}

uint64_t kw_load_blocks_hashed(size_t seat)
{
    return hashed_by[seat];
}
