#include "protocol/map.h"

#include <cbor.h>

#define LONGEST_HEADER 9

#if CBOR_MAJOR_VERSION == 0 && CBOR_MINOR_VERSION < 9
typedef size_t cbor_length;
#else
typedef uint64_t cbor_length;
#endif

static void on_uint64(void *value, uint64_t number)
{
    *(kw_value *)value = (kw_value){.kind = KW_VALUE_NUMBER, .number = number};
}

static void on_uint32(void *value, uint32_t number)
{
    on_uint64(value, number);
}

static void on_uint16(void *value, uint16_t number)
{
    on_uint64(value, number);
}

static void on_uint8(void *value, uint8_t number)
{
    on_uint64(value, number);
}

static void on_text(void *value, cbor_data data, cbor_length size)
{
    *(kw_value *)value = (kw_value){.kind = KW_VALUE_TEXT, .span = {data, size}};
}

static void on_bytes(void *value, cbor_data data, cbor_length size)
{
    *(kw_value *)value = (kw_value){.kind = KW_VALUE_BYTES, .span = {data, size}};
}

static void on_map(void *value, cbor_length count)
{
    *(kw_value *)value = (kw_value){.kind = KW_VALUE_MAP, .number = count};
}

static bool read_value(kw_span *input, kw_value *value)
{
    struct cbor_callbacks callbacks = cbor_empty_callbacks;

    callbacks.uint8 = on_uint8;
    callbacks.uint16 = on_uint16;
    callbacks.uint32 = on_uint32;
    callbacks.uint64 = on_uint64;
    callbacks.string = on_text;
    callbacks.byte_string = on_bytes;
    callbacks.map_start = on_map;

    *value = (kw_value){.kind = KW_VALUE_OTHER};
    if (input->size == 0)
        return false;
    struct cbor_decoder_result result =
        cbor_stream_decode(input->data, input->size, &callbacks, value);
    /* The sizes are checked again, since a 64-bit length can wrap around inside older libcbor. */
    if (result.status != CBOR_DECODER_FINISHED || value->kind == KW_VALUE_OTHER ||
        result.read > input->size || value->span.size >= result.read)
        return false;
    *input = (kw_span){input->data + result.read, input->size - result.read};
    return true;
}

bool kw_map_read_start(kw_span *input, size_t limit, size_t *count)
{
    kw_value value;

    if (!read_value(input, &value) || value.kind != KW_VALUE_MAP || value.number > limit)
        return false;
    *count = value.number;
    return true;
}

bool kw_map_read_entry(kw_span *input, kw_span *name, kw_value *value)
{
    kw_value key;

    if (!read_value(input, &key) || key.kind != KW_VALUE_TEXT)
        return false;
    *name = key.span;
    return read_value(input, value) && value->kind != KW_VALUE_MAP;
}

static void write_value(kw_buffer *output, kw_value value)
{
    uint8_t header[LONGEST_HEADER];
    size_t size;

    if (value.kind == KW_VALUE_MAP)
        size = cbor_encode_map_start(value.number, header, sizeof(header));
    else if (value.kind == KW_VALUE_TEXT)
        size = cbor_encode_string_start(value.span.size, header, sizeof(header));
    else if (value.kind == KW_VALUE_BYTES)
        size = cbor_encode_bytestring_start(value.span.size, header, sizeof(header));
    else
        size = cbor_encode_uint(value.number, header, sizeof(header));
    kw_buffer_append(output, (kw_span){header, size});
    kw_buffer_append(output, value.span);
}

void kw_map_write_start(kw_buffer *output, size_t count)
{
    write_value(output, (kw_value){.kind = KW_VALUE_MAP, .number = count});
}

void kw_map_write_entry(kw_buffer *output, const char *name, kw_value value)
{
    write_value(output, (kw_value){.kind = KW_VALUE_TEXT, .span = kw_span_of_text(name)});
    write_value(output, value);
}
