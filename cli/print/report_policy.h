/* A key's policy, and which of its holders enforce it. */
#ifndef KW_CLI_PRINT_REPORT_POLICY_H
#define KW_CLI_PRINT_REPORT_POLICY_H

#include "core/keyfile/keyfile.h"

void kw_report_print_policy(const kw_keyfile *file);

/* Prints a JSON object. */
void kw_report_print_policy_json(const kw_keyfile *file);

#endif
