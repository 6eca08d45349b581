#include "doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>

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
    const kw_error *error = kw_error_last();

    kw_found_fault(findings, "%s", kw_error_without_fix());
    kw_found_fix("%s", error->fix[0] != '\0' ? error->fix : fix);
}
