#include "core/base/status.h"

#include <errno.h>
#include <openssl/asn1.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static _Thread_local kw_error error;

static bool is_printable(unsigned long code)
{
    return (code >= ' ' && code <= '~') || (code >= 0xa0 && code <= 0x10ffff);
}

/* Errors quote file names and peers' text, and end up in logs, on terminals and in CBOR text. */
static void add(char *field, size_t capacity, const char *text)
{
    int at = (int)strlen(field);
    int length = at + (int)strnlen(text, capacity - 1 - (size_t)at);

    memcpy(field + at, text, (size_t)(length - at));
    field[length] = '\0';
    for (int size = 0; at < length; at += size) {
        unsigned long code = 0;

        size = UTF8_getc((const unsigned char *)field + at, length - at, &code);
        if (size <= 0 || !is_printable(code)) {
            field[at] = '?';
            size = 1;
        }
    }
}

#define ADD(field, text) add(field, sizeof(field), text)

__attribute__((format(printf, 2, 0))) static void store(bool anew, const char *format,
                                                        va_list arguments)
{
    char text[2 * KW_MESSAGE_SIZE];
    va_list again;

    va_copy(again, arguments);
    OPENSSL_strlcpy(text, format, sizeof(text));
    text[strcspn(text, KW_FIX)] = '\0';
    /* NOLINTNEXTLINE(clang-diagnostic-format-nonliteral): it is the start of a checked format. */
    size_t end = (size_t)vsnprintf(NULL, 0, text, again);
    va_end(again);
    bool has_fix =
        (size_t)vsnprintf(text, sizeof(text), format, arguments) > end && end < sizeof(text) - 1;

    if (has_fix)
        text[end] = '\0';
    if (anew)
        error.where[0] = error.backend[0] = error.cause[0] = error.fix[0] = '\0';
    if (error.fix[0] == '\0')
        ADD(error.cause, text);
    else
        ADD(error.fix, text);
    if (has_fix)
        ADD(error.fix, text + end + 1);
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

kw_error *kw_error_last(void)
{
    return &error;
}

static const char *render(bool with_fix)
{
    static _Thread_local char message[KW_MESSAGE_SIZE];
    char text[sizeof(error) + sizeof("backend : ; ")];
    bool named = error.backend[0] != '\0';
    const char *fix = with_fix ? error.fix : "";

    snprintf(text, sizeof(text), "%s%s%s%s%s%s%s", error.where, named ? "backend " : "",
             error.backend, named ? ": " : "", error.cause, fix[0] != '\0' ? "; " : "", fix);
    message[0] = '\0';
    ADD(message, text);
    return message;
}

const char *kw_error_message(void)
{
    return render(true);
}

const char *kw_error_without_fix(void)
{
    return render(false);
}

void kw_error_set(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    store(true, format, arguments);
    va_end(arguments);
}

void kw_error_append(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    store(false, format, arguments);
    va_end(arguments);
}

void kw_error_prefix(const char *format, ...)
{
    char text[KW_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    ADD(text, ": ");
    ADD(text, error.where);
    error.where[0] = '\0';
    ADD(error.where, text);
}

void kw_error_append_crypto(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    if (reason != NULL)
        kw_error_append(" (%s)", reason);
}

void kw_error_name_backend(const char *name)
{
    kw_error_set("%s" KW_FIX "%s", render(false), error.fix);
    ADD(error.backend, name);
}

unsigned long kw_error_watch_memory(void)
{
    errno = 0;
    return ERR_peek_error();
}

static bool is_lack_of_memory(unsigned long code)
{
    return ERR_GET_REASON(code) == ERR_R_MALLOC_FAILURE ||
           (ERR_GET_LIB(code) == ERR_LIB_CRYPTO &&
            ERR_GET_REASON(code) == CRYPTO_R_SECURE_MALLOC_FAILURE);
}

/* The queue can be searched only by emptying it, which must spare an application's own errors. */
bool kw_error_lacked_memory(unsigned long watch)
{
    bool lacked = errno == ENOMEM;

    while (watch == 0 && ERR_peek_error() != 0)
        lacked |= is_lack_of_memory(ERR_get_error());
    return lacked;
}
