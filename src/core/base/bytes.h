/* Byte strings: a borrowed view, and an owned buffer that wipes itself. */
#pragma once

#include "core/base/status.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct kw_span {
    const uint8_t *data;
    size_t size;
} kw_span;

kw_span kw_span_of_text(const char *text);

/* Not constant-time: for public values only. */
bool kw_span_equal(kw_span a, kw_span b);

/* Writes lower-case hex, cut to fit `capacity` with its terminator. Returns `text`. */
const char *kw_span_hex(kw_span span, char *text, size_t capacity);

/* Copies to a C string. False if it does not fit or holds anything but printable ASCII. */
bool kw_span_to_name(kw_span span, char *name, size_t capacity);

/* Right-aligns a big-endian number in `size` bytes. False, with nothing written, if it is longer.
 */
bool kw_span_widen(kw_span number, uint8_t *output, size_t size);

/*
 * Starts as {0}. Memory is wiped whenever it is given up, so a buffer may hold secrets.
 * A failed allocation is remembered and makes later appends do nothing: write a chain of appends,
 * then ask kw_buffer_status once. Functions that take a buffer for output append to it.
 */
typedef struct kw_buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
} kw_buffer;

/* Makes room for `count` more bytes and returns where they start, or NULL. `size` is unchanged. */
uint8_t *kw_buffer_reserve(kw_buffer *buffer, size_t count);
void kw_buffer_append(kw_buffer *buffer, kw_span bytes);
void kw_buffer_format(kw_buffer *buffer, const char *format, ...) KW_PRINTF(2);
kw_status kw_buffer_status(const kw_buffer *buffer);
kw_span kw_buffer_span(const kw_buffer *buffer);

/* Wipes the contents and keeps the memory. */
void kw_buffer_clear(kw_buffer *buffer);
void kw_buffer_free(kw_buffer *buffer);
