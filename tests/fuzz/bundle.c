/* A bundle's manifest, and where a stage would put its parts. The input is 8 bytes of the payload's
 * length, and then the payload's start. */
#include "boot/layout.h"
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

#define LENGTH_SIZE 8

static const kw_layout layout = {
    .memory = {1, {{0x80000000, 0x40000000}}},
    .reserved = {1, {{0x80000000, 0x200000}}},
    .stage = {0x80200000, 0x200000},
    .source = {0xb0000000, 0x10000000},
};

/* What the layout leaves free. */
static bool is_free(kw_range range)
{
    return range.start >= 0x80400000 && range.start <= 0xb0000000 &&
           range.size <= 0xb0000000 - range.start;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    kw_bundle bundle;

    if (size < LENGTH_SIZE)
        return 0;
    size -= LENGTH_SIZE;
    uint64_t length =
        size < KW_BUNDLE_MANIFEST_SIZE ? size : kw_image_get_number(input, LENGTH_SIZE);
    if (kw_bundle_read(input + LENGTH_SIZE, length, &bundle) != KW_BUNDLE_GOOD)
        return 0;

    uint64_t total = KW_BUNDLE_MANIFEST_SIZE;
    kw_range places[KW_BUNDLE_PARTS + 1] = {[KW_BUNDLE_PARTS] = kw_layout_after(&bundle, 4096)};
    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        places[i] = (kw_range){bundle.parts[i].address, bundle.parts[i].memory_size};
        if (__builtin_add_overflow(total, bundle.parts[i].size, &total) ||
            bundle.parts[i].size > places[i].size)
            abort();
    }
    for (size_t i = 0; i <= KW_BUNDLE_PARTS; i++) {
        if (places[i].size > 0 &&
            (kw_layout_objection(&layout, places[i]) == NULL) != is_free(places[i]))
            abort();
        for (size_t other = 0; other < i; other++) {
            if (kw_range_overlaps(places[i], places[other]))
                abort();
        }
    }
    if (total != length || strlen(bundle.cmdline) > KW_BUNDLE_LONGEST_CMDLINE)
        abort();
    return 0;
}
