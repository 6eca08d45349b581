#include "print/print.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool is_plain_word(const char *word)
{
    for (const char *next = word; *next != '\0'; next++) {
        if (!isalnum((unsigned char)*next) && strchr("/._-+:,@", *next) == NULL)
            return false;
    }
    return *word != '\0';
}

void kw_print_shell_word(const char *word)
{
    if (is_plain_word(word)) {
        fputs(word, stdout);
        return;
    }
    putchar('\'');
    for (; *word != '\0'; word++) {
        if (*word == '\'')
            fputs("'\\''", stdout);
        else
            putchar(*word);
    }
    putchar('\'');
}

void kw_print_warning(const char *format, ...)
{
    va_list values;

    fflush(stdout);
    fputs("keyward: warning: ", stderr);
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
}
