#include "core/status.h"

#include <openssl/err.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[KW_MESSAGE_SIZE];

/* Messages quote file names and peers' text, and end up in logs and on terminals. */
static void store(const char *text)
{
    size_t i = 0;

    for (; text[i] != '\0' && i < sizeof(message) - 1; i++) {
        message[i] = text[i];
        if ((unsigned char)text[i] < ' ' || text[i] == '\x7f')
            message[i] = '?';
    }
    message[i] = '\0';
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
