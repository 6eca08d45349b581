#include "core/base/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SMALLEST_CAPACITY 256

kw_span kw_span_of_text(const char *text)
{
    return (kw_span){(const uint8_t *)text, strlen(text)};
}

bool kw_span_equal(kw_span a, kw_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

const char *kw_span_hex(kw_span span, char *text, size_t capacity)
{
    static const char digits[] = "0123456789abcdef";
    size_t length = 0;

    for (size_t i = 0; i < span.size && length + 2 < capacity; i++) {
        text[length++] = digits[span.data[i] >> 4];
        text[length++] = digits[span.data[i] & 15];
    }
    text[length] = '\0';
    return text;
}

bool kw_span_to_name(kw_span span, char *name, size_t capacity)
{
    name[0] = '\0';
    if (span.size >= capacity)
        return false;
    for (size_t i = 0; i < span.size; i++) {
        if (span.data[i] < ' ' || span.data[i] > '~')
            return false;
        name[i] = (char)span.data[i];
        name[i + 1] = '\0';
    }
    return true;
}

bool kw_span_widen(kw_span number, uint8_t *output, size_t size)
{
    if (number.size > size)
        return false;
    memset(output, 0, size - number.size);
    if (number.size > 0)
        memcpy(output + size - number.size, number.data, number.size);
    return true;
}

static void release(uint8_t *data, size_t capacity)
{
    if (data != NULL)
        explicit_bzero(data, capacity);
    free(data);
}

uint8_t *kw_buffer_reserve(kw_buffer *buffer, size_t count)
{
    if (buffer->failed || count > SIZE_MAX / 4 - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    if (buffer->data != NULL && count <= buffer->capacity - buffer->size)
        return buffer->data + buffer->size;

    size_t capacity = buffer->size + count + buffer->size / 2 + SMALLEST_CAPACITY;
    /* Not realloc, which would leave the old bytes behind. */
    uint8_t *data = malloc(capacity);
    if (data == NULL) {
        buffer->failed = true;
        return NULL;
    }
    if (buffer->data != NULL)
        memcpy(data, buffer->data, buffer->size);
    release(buffer->data, buffer->capacity);
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->size;
}

void kw_buffer_append(kw_buffer *buffer, kw_span bytes)
{
    uint8_t *end = kw_buffer_reserve(buffer, bytes.size);

    if (end == NULL || bytes.size == 0)
        return;
    memcpy(end, bytes.data, bytes.size);
    buffer->size += bytes.size;
}

void kw_buffer_format(kw_buffer *buffer, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    buffer->failed |= length < 0;
    if (length >= 0) {
        kw_buffer_append(buffer, (kw_span){(const uint8_t *)text, (size_t)length});
        free(text);
    }
}

kw_status kw_buffer_status(const kw_buffer *buffer)
{
    return buffer->failed ? kw_fail_memory() : KW_OK;
}

kw_span kw_buffer_span(const kw_buffer *buffer)
{
    return (kw_span){buffer->data, buffer->size};
}

void kw_buffer_clear(kw_buffer *buffer)
{
    if (buffer->data != NULL)
        explicit_bzero(buffer->data, buffer->capacity);
    buffer->size = 0;
    buffer->failed = false;
}

void kw_buffer_free(kw_buffer *buffer)
{
    release(buffer->data, buffer->capacity);
    *buffer = (kw_buffer){0};
}
