#include "core/base/status.h"

#include <openssl/asn1.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[KW_MESSAGE_SIZE];

static bool is_printable(unsigned long code)
{
    return (code >= ' ' && code <= '~') || (code >= 0xa0 && code <= 0x10ffff);
}

/* Messages quote file names and peers' text, and end up in logs, on terminals and in CBOR text. */
static void store(const char *text)
{
    int length = (int)strnlen(text, sizeof(message) - 1);
    int size = 0;

    memcpy(message, text, (size_t)length);
    message[length] = '\0';
    for (int at = 0; at < length; at += size) {
        unsigned long code = 0;

        size = UTF8_getc((const unsigned char *)message + at, length - at, &code);
        if (size <= 0 || !is_printable(code)) {
            message[at] = '?';
            size = 1;
        }
    }
}

const char *kw_status_name(kw_status status)
{
    static const char *const names[KW_STATUS_LAST + 1] = {
        "ok",           "internal", "invalid",     "unsupported", "config",         "damaged",
        "wrong_holder", "denied",   "unavailable", "timeout",     "unknown_handle", "limit",
        "file",         "decrypt",  "key_type",
    };

    return names[status];
}

const char *kw_error_message(void)
{
    return message;
}

void kw_error_set(const char *format, ...)
{
    char text[KW_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    store(text);
}

void kw_error_prefix(const char *format, ...)
{
    char context[KW_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(context, sizeof(context), format, arguments);
    va_end(arguments);
    kw_error_set("%s: %s", context, message);
}

void kw_error_append_crypto(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    if (reason != NULL)
        kw_error_set("%s (%s)", message, reason);
}
