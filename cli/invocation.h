/* The settings, read when first needed: several commands work with no config at all. */
#ifndef KW_CLI_INVOCATION_H
#define KW_CLI_INVOCATION_H

#include "core/config/settings.h"

#include <limits.h>

typedef struct kw_context {
    const char *config_option; /* --config, or NULL */
    kw_settings settings;
    bool loaded;
} kw_context;

/* From --config, else OPENSSL_CONF, else the system's file. The context owns `*settings`. */
kw_status kw_context_settings(kw_context *context, const kw_settings **settings);
void kw_context_free(kw_context *context);

/* The file that the settings come from. */
kw_status kw_context_config_path(const kw_context *context, char path[PATH_MAX]);

/* The file that libcrypto reads when OPENSSL_CONF is not set. It need not exist. */
kw_status kw_system_config_path(char path[PATH_MAX]);

#endif
