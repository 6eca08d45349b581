/* Text for other programs to read back, on standard output, and warnings. */
#pragma once

#include "core/base/status.h"

/* One word of a shell command, quoted if it needs to be. */
void kw_print_shell_word(const char *word);

/* One line on standard error. */
void kw_print_warning(const char *format, ...) KW_PRINTF(1);
