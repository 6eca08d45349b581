#pragma once

#include "input.h"
#include "options.h"

/* Refuses an input that is the key. `option` is how the user named it. */
bool kw_sign_check_input(const kw_options *options, const char *option, const kw_input *input);

/* Writes the signed image whose payload is `input`. */
bool kw_sign_input(const kw_options *options, const kw_input *input);
