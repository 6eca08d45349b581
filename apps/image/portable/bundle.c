#include "bundle.h"

#define MAGIC "KWBUNDLE"
#define FORMAT 1

/* Where each field of the manifest starts, and each field of a part's entry. */
enum {
    AT_FORMAT = 8,
    AT_VERSION = 16,
    AT_ENTRIES = 32,
    AT_CMDLINE = 1024,
    ENTRY_SIZE = 32,
    ENTRY_AT_SIZE = 8,
    ENTRY_AT_ADDRESS = 16,
    ENTRY_AT_MEMORY_SIZE = 24,
};

const char *kw_bundle_part_name(size_t part)
{
    static const char *const names[KW_BUNDLE_PARTS] = {"firmware", "kernel", "initrd", "dtb"};

    return names[part];
}

const char *kw_bundle_explain(kw_bundle_verdict verdict)
{
    static const char *const texts[] = {
        [KW_BUNDLE_GOOD] = "the manifest is valid",
        [KW_BUNDLE_NOT_A_BUNDLE] = "the image is not a bundle; `keyward-image bundle` makes one",
        [KW_BUNDLE_UNKNOWN_FORMAT] = "the manifest has an unknown format version",
        [KW_BUNDLE_MALFORMED] = "the manifest is malformed",
        [KW_BUNDLE_NO_KERNEL] = "the bundle has no kernel",
        [KW_BUNDLE_BAD_PLACE] = "a part's address or size is misaligned or out of range",
        [KW_BUNDLE_OVERLAP] = "two parts overlap",
        [KW_BUNDLE_WRONG_LENGTH] = "the parts' sizes do not add up to the payload's",
    };

    return texts[verdict];
}

bool kw_bundle_is_cmdline(const char *text)
{
    size_t length = 0;

    while (length < KW_BUNDLE_LONGEST_CMDLINE && text[length] >= ' ' && text[length] <= '~')
        length++;
    return text[length] == '\0';
}

/* The kernel's Documentation/arch/riscv/boot-image-header.rst has the fields. */
uint64_t kw_bundle_kernel_needs(const uint8_t header[KW_BUNDLE_KERNEL_HEADER_SIZE])
{
    return __builtin_memcmp(header + 56, "RSC\x05", 4) == 0 ? kw_image_get_number(header + 16, 8)
                                                            : 0;
}

void kw_bundle_write(const kw_bundle *bundle, uint8_t manifest[KW_BUNDLE_MANIFEST_SIZE])
{
    __builtin_memset(manifest, 0, KW_BUNDLE_MANIFEST_SIZE);
    __builtin_memcpy(manifest, MAGIC, AT_FORMAT);
    kw_image_put_number(manifest + AT_FORMAT, 8, FORMAT);
    kw_image_put_number(manifest + AT_VERSION, 8, bundle->version);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        const kw_bundle_part *part = &bundle->parts[i];
        uint8_t *entry = manifest + AT_ENTRIES + i * ENTRY_SIZE;

        if (part->size == 0)
            continue;
        kw_image_put_number(entry, 8, i + 1);
        kw_image_put_number(entry + ENTRY_AT_SIZE, 8, part->size);
        kw_image_put_number(entry + ENTRY_AT_ADDRESS, 8, part->address);
        kw_image_put_number(entry + ENTRY_AT_MEMORY_SIZE, 8, part->memory_size);
    }
    for (size_t i = 0; i < KW_BUNDLE_LONGEST_CMDLINE && bundle->cmdline[i] != '\0'; i++)
        manifest[AT_CMDLINE + i] = (uint8_t)bundle->cmdline[i];
}

static kw_bundle_verdict check_parts(const kw_bundle_part *parts, uint64_t length)
{
    uint64_t total = KW_BUNDLE_MANIFEST_SIZE;

    if (parts[KW_BUNDLE_KERNEL].size == 0)
        return KW_BUNDLE_NO_KERNEL;
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        const kw_bundle_part *part = &parts[i];
        uint64_t unit =
            i == KW_BUNDLE_KERNEL ? KW_BUNDLE_KERNEL_ALIGNMENT : KW_BUNDLE_PART_ALIGNMENT;

        if (part->address % unit != 0 || part->address >= KW_BUNDLE_ADDRESS_LIMIT ||
            part->memory_size > KW_BUNDLE_ADDRESS_LIMIT - part->address ||
            part->size > part->memory_size)
            return KW_BUNDLE_BAD_PLACE;
        for (const kw_bundle_part *other = parts; other < part; other++) {
            if (part->address < other->address + other->memory_size &&
                other->address < part->address + part->memory_size)
                return KW_BUNDLE_OVERLAP;
        }
        total += part->size;
    }
    return total == length ? KW_BUNDLE_GOOD : KW_BUNDLE_WRONG_LENGTH;
}

kw_bundle_verdict kw_bundle_read(const uint8_t *manifest, uint64_t length, kw_bundle *bundle)
{
    uint8_t again[KW_BUNDLE_MANIFEST_SIZE];

    *bundle = (kw_bundle){0};
    if (length < KW_BUNDLE_MANIFEST_SIZE || __builtin_memcmp(manifest, MAGIC, AT_FORMAT) != 0)
        return KW_BUNDLE_NOT_A_BUNDLE;
    if (kw_image_get_number(manifest + AT_FORMAT, 8) != FORMAT)
        return KW_BUNDLE_UNKNOWN_FORMAT;
    bundle->version = kw_image_get_number(manifest + AT_VERSION, 8);
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        const uint8_t *entry = manifest + AT_ENTRIES + i * ENTRY_SIZE;

        bundle->parts[i] = (kw_bundle_part){
            .size = kw_image_get_number(entry + ENTRY_AT_SIZE, 8),
            .address = kw_image_get_number(entry + ENTRY_AT_ADDRESS, 8),
            .memory_size = kw_image_get_number(entry + ENTRY_AT_MEMORY_SIZE, 8),
        };
    }
    __builtin_memcpy(bundle->cmdline, manifest + AT_CMDLINE, KW_BUNDLE_LONGEST_CMDLINE);
    /* A manifest has one encoding, so this checks the types and every byte that must be zero. */
    kw_bundle_write(bundle, again);
    if (__builtin_memcmp(manifest, again, sizeof(again)) != 0 ||
        !kw_bundle_is_cmdline(bundle->cmdline))
        return KW_BUNDLE_MALFORMED;
    return check_parts(bundle->parts, length);
}
