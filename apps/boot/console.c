#include "console.h"

#include <stdarg.h>

static void put_text(const char *text)
{
    while (*text != '\0')
        kw_boot_put(*text++);
}

static void put_number(uint64_t number, unsigned base)
{
    if (number >= base)
        put_number(number / base, base);
    kw_boot_put("0123456789abcdef"[number % base]);
}

void kw_boot_say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    put_text(kw_boot_name);
    put_text(": ");
    for (; *format != '\0'; format++) {
        if (*format != '%') {
            kw_boot_put(*format);
        } else if (*++format == 's') {
            put_text(va_arg(arguments, const char *));
        } else {
            format++;
            put_number(va_arg(arguments, unsigned long), *format == 'x' ? 16 : 10);
        }
    }
    put_text("\r\n");
    va_end(arguments);
}

void kw_boot_trap(uint64_t cause, uint64_t address)
{
    kw_boot_refuse("exception %lu, about address 0x%lx", cause, address);
}
