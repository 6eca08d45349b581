/* The lines of `keyward doctor`'s report, on standard output. */
#pragma once

#include "core/base/status.h"

typedef struct kw_findings {
    unsigned faults;
} kw_findings;

void kw_found(const char *label, const char *format, ...) KW_PRINTF(2);

#define kw_found_ok(...) kw_found("ok     ", __VA_ARGS__)

/* Something that is no fault in itself, or a check that could not be made. */
#define kw_found_note(...) kw_found("note   ", __VA_ARGS__)

/* Follow each fault with its fix. */
#define kw_found_fault(findings, ...) ((findings)->faults++, kw_found("FAULT  ", __VA_ARGS__))
#define kw_found_fix(...) kw_found("       fix: ", __VA_ARGS__)

/* The thread's latest failure as a fault. Its fix is the error's own, else `fix`. */
void kw_found_failure(kw_findings *findings, const char *fix);
