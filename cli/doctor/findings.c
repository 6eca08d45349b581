#include "doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 0))) static void print_line(const char *label, const char *format,
                                                             va_list values)
{
    fputs(label, stdout);
    vprintf(format, values);
    putchar('\n');
    /* The next check may wait for a holder, or fork. */
    fflush(stdout);
}

void kw_found_ok(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    print_line("ok     ", format, values);
    va_end(values);
}

void kw_found_note(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    print_line("note   ", format, values);
    va_end(values);
}

void kw_found_fault(kw_findings *findings, const char *format, ...)
{
    va_list values;

    findings->faults++;
    va_start(values, format);
    print_line("FAULT  ", format, values);
    va_end(values);
}

void kw_found_fix(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    print_line("       fix: ", format, values);
    va_end(values);
}

void kw_found_failure(kw_findings *findings, const char *fix)
{
    const char *message = kw_error_message();
    const char *step = strrchr(message, ';');

    if (step != NULL && step[1] != ' ')
        step = NULL;
    kw_found_fault(findings, "%.*s",
                   (int)(step != NULL ? (size_t)(step - message) : strlen(message)), message);
    kw_found_fix("%s", step != NULL ? step + 2 : fix);
}
