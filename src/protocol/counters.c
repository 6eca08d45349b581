#include "protocol/counters.h"

#include "protocol/map.h"

#include <string.h>

void kw_counters_write(const kw_counters *counters, kw_buffer *output)
{
    kw_map_write_start(output, counters->count);
    for (size_t i = 0; i < counters->count; i++) {
        kw_value value = {.kind = KW_VALUE_NUMBER, .number = counters->items[i].value};
        kw_map_write_entry(output, counters->items[i].name, value);
    }
}

static bool read_counter(kw_span *input, kw_counter *counter)
{
    kw_span name;
    kw_value value;

    if (!kw_map_read_entry(input, &name, &value) || value.kind != KW_VALUE_NUMBER ||
        !kw_span_to_name(name, counter->name, sizeof(counter->name)))
        return false;
    counter->value = value.number;
    return strspn(counter->name, "abcdefghijklmnopqrstuvwxyz0123456789_.") == name.size &&
           strchr(counter->name, '.') != NULL;
}

kw_status kw_counters_read(kw_span input, kw_counters *counters)
{
    bool valid = kw_map_read_start(&input, KW_COUNTER_LIMIT, &counters->count);

    for (size_t i = 0; valid && i < counters->count; i++)
        valid = read_counter(&input, &counters->items[i]);
    if (valid && input.size == 0)
        return KW_OK;
    counters->count = 0;
    return kw_fail(KW_ERROR_INTERNAL, "keyd's counters are malformed");
}
