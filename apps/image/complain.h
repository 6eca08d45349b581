/* Failures are told on standard error where they are found, and passed up as false. */
#pragma once

#include "portable/format.h"

void kw_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void kw_say_openssl_errors(void);

#define kw_complain(...) (kw_say(__VA_ARGS__), false)
#define kw_complain_crypto(...) (kw_say(__VA_ARGS__), kw_say_openssl_errors(), false)

/* True for KW_IMAGE_GOOD. */
bool kw_accept(kw_image_verdict verdict, const char *path, const kw_image_header *header,
               uint64_t file_size);
