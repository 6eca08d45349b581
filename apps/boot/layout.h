/* Where a stage may write. It touches no memory, so the fuzzer runs it on the host. */
#pragma once

#include "image/portable/bundle.h"

#define KW_LAYOUT_MOST_RANGES 32

typedef struct kw_range {
    uint64_t start;
    uint64_t size;
} kw_range;

typedef struct kw_ranges {
    size_t count;
    kw_range items[KW_LAYOUT_MOST_RANGES];
} kw_ranges;

typedef struct kw_layout {
    kw_ranges memory;
    kw_ranges reserved;
    kw_range stage;
    kw_range first_stage; /* of no size in the first stage itself */
    kw_range source;      /* the signed image, as it was handed over */
} kw_layout;

/* False if the list is full, or the range wraps around. */
bool kw_ranges_add(kw_ranges *ranges, kw_range range);
bool kw_ranges_contain(const kw_ranges *ranges, kw_range range);
bool kw_range_overlaps(kw_range a, kw_range b);

/* NULL if `range` may be written, and otherwise why not: "is outside memory". */
const char *kw_layout_objection(const kw_layout *layout, kw_range range);

/* Where `size` bytes can go after all the parts of a valid bundle. */
kw_range kw_layout_after(const kw_bundle *bundle, uint64_t size);
