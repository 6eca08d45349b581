/* What a key file is, how safe its key is, and what would destroy it. Prints to standard output. */
#pragma once

#include "core/keyfile/keyfile.h"

kw_status kw_report_print(const kw_keyfile *file);

/* docs/reference/keyward.md lists the fields. Scripts rely on them: add, but never rename or
 * remove. */
kw_status kw_report_print_json(const kw_keyfile *file);
