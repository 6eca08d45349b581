/* Changing one setting in the text of a config, and nothing else of it; see config(5). */
#pragma once

#include "core/base/bytes.h"

#include <openssl/conf.h>

/* Appends `value`, quoted if it needs to be. */
kw_status kw_config_edit_quote(kw_buffer *text, const char *value);

/* Replaces the value in force, or adds a line. `section` is NULL for a config without sections. */
kw_status kw_config_edit_set(kw_buffer *text, const char *section, const char *name,
                             const char *value);

/* `path` is for messages, and `context` may be NULL. Call NCONF_free, also after a failure. */
kw_status kw_config_edit_parse(kw_span text, const char *path, OSSL_LIB_CTX *context,
                               CONF **config);
