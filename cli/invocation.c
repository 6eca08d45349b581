#include "invocation.h"

#include "core/config/config.h"
#include "files/path.h"

#include <openssl/crypto.h>
#include <stdlib.h>

kw_status kw_system_config_path(char path[PATH_MAX])
{
    const char *folder = OPENSSL_info(OPENSSL_INFO_CONFIG_DIR);
    return kw_path_format(path, "%s/openssl.cnf", folder != NULL ? folder : "/etc/ssl");
}

static const char *chosen_config(const kw_context *context)
{
    const char *chosen = context->config_option;
    if (chosen == NULL)
        chosen = secure_getenv("OPENSSL_CONF");
    return chosen != NULL && *chosen != '\0' ? chosen : NULL;
}

kw_status kw_context_config_path(const kw_context *context, char path[PATH_MAX])
{
    const char *chosen = chosen_config(context);
    return chosen != NULL ? kw_path_format(path, "%s", chosen) : kw_system_config_path(path);
}

static kw_status read_settings(kw_context *context)
{
    char path[PATH_MAX];

    kw_status status = kw_context_config_path(context, path);
    if (status == KW_OK)
        status = kw_config_read_provider(path, &context->settings);
    if (status != KW_OK && chosen_config(context) == NULL)
        return kw_fail_within(status, "neither --config nor OPENSSL_CONF is set");
    return status;
}

kw_status kw_context_settings(kw_context *context, const kw_settings **settings)
{
    kw_status status = context->loaded ? KW_OK : read_settings(context);

    if (status != KW_OK)
        kw_context_free(context);
    context->loaded = status == KW_OK;
    *settings = &context->settings;
    return status;
}

void kw_context_free(kw_context *context)
{
    kw_settings_free(&context->settings);
    *context = (kw_context){.config_option = context->config_option};
}
