/* The lines of `keyward doctor`'s report, on standard output. */
#ifndef KW_CLI_DOCTOR_FINDINGS_H
#define KW_CLI_DOCTOR_FINDINGS_H

#include "core/base/status.h"

typedef struct kw_findings {
    unsigned faults;
} kw_findings;

void kw_found_ok(const char *format, ...) KW_PRINTF(1);

/* Something that is no fault in itself, or a check that could not be made. */
void kw_found_note(const char *format, ...) KW_PRINTF(1);

/* Follow each fault with its fix. */
void kw_found_fault(kw_findings *findings, const char *format, ...) KW_PRINTF(2);
void kw_found_fix(const char *format, ...) KW_PRINTF(1);

/* The thread's latest failure as a fault. Its fix is the error's own, else `fix`. */
void kw_found_failure(kw_findings *findings, const char *fix);

#endif
