#include "layout.h"

bool kw_ranges_add(kw_ranges *ranges, kw_range range)
{
    if (ranges->count == KW_LAYOUT_MOST_RANGES || range.size > UINT64_MAX - range.start)
        return false;
    ranges->items[ranges->count++] = range;
    return true;
}

bool kw_ranges_contain(const kw_ranges *ranges, kw_range range)
{
    for (const kw_range *item = ranges->items; item < ranges->items + ranges->count; item++) {
        if (range.start >= item->start && range.size <= item->size &&
            range.start - item->start <= item->size - range.size)
            return true;
    }
    return false;
}

bool kw_range_overlaps(kw_range a, kw_range b)
{
    return a.size > 0 && b.size > 0 &&
           (a.start < b.start ? b.start - a.start < a.size : a.start - b.start < b.size);
}

const char *kw_layout_objection(const kw_layout *layout, kw_range range)
{
    if (kw_range_overlaps(range, layout->stage))
        return "would overwrite this stage";
    if (kw_range_overlaps(range, layout->first_stage))
        return "would overwrite the first stage";
    if (kw_range_overlaps(range, layout->source))
        return "would overwrite the bundle";
    for (size_t i = 0; i < layout->reserved.count; i++) {
        if (kw_range_overlaps(range, layout->reserved.items[i]))
            return "would overwrite reserved memory";
    }
    return kw_ranges_contain(&layout->memory, range) ? NULL : "is outside memory";
}

kw_range kw_layout_after(const kw_bundle *bundle, uint64_t size)
{
    uint64_t end = 0;

    for (size_t i = 0; i < KW_BUNDLE_PARTS; i++) {
        const kw_bundle_part *part = &bundle->parts[i];

        if (part->address + part->memory_size > end)
            end = part->address + part->memory_size;
    }
    return (kw_range){end + -end % KW_BUNDLE_KERNEL_ALIGNMENT, size};
}
