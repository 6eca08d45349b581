#include "doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>

void kw_found(const char *label, const char *format, ...)
{
    va_list values;

    fputs(label, stdout);
    va_start(values, format);
    vprintf(format, values);
    va_end(values);
    putchar('\n');
    /* The next check may wait for a holder, or fork. */
    fflush(stdout);
}

void kw_found_failure(kw_findings *findings, const char *fix)
{
    const kw_error *error = kw_error_last();

    kw_found_fault(findings, "%s", kw_error_without_fix());
    kw_found_fix("%s", error->fix[0] != '\0' ? error->fix : fix);
}
