#include "site/fips.h"

#include "core/base/bytes.h"
#include "core/config/config.h"
#include "site/query.h"

#include <string.h>

static bool is_on(const char *value)
{
    return value != NULL && *value != '\0' && strchr("yYtT", *value) != NULL;
}

static bool activates_fips_provider(const CONF *config, const char *section)
{
    STACK_OF(CONF_VALUE) *providers = section != NULL ? NCONF_get_section(config, section) : NULL;

    for (int i = 0; i < sk_CONF_VALUE_num(providers); i++) {
        const CONF_VALUE *provider = sk_CONF_VALUE_value(providers, i);
        const char *identity = kw_config_value(config, provider->value, "identity");

        /* OpenSSL 3.0 activates a provider whatever the value is. */
        if (strcmp(identity != NULL ? identity : provider->name, "fips") == 0 &&
            kw_config_value(config, provider->value, "activate") != NULL)
            return true;
    }
    return false;
}

static bool requires_fips(const char *query)
{
    char clause[KW_CLAUSE_SIZE];

    while (kw_query_next(&query, NULL, clause)) {
        if (strcmp(clause, "fips") == 0 || strcmp(clause, "fips=yes") == 0 ||
            strcmp(clause, "fips!=no") == 0)
            return true;
    }
    return false;
}

static const char *sign_of_fips(const CONF *config, const char *init)
{
    const char *algorithms = kw_config_value(config, init, "alg_section");

    if (is_on(kw_config_value(config, algorithms, "fips_mode")))
        return "turns on `fips_mode`";
    if (requires_fips(kw_config_value(config, algorithms, "default_properties")))
        return "requires `fips=yes` in `default_properties`";
    if (activates_fips_provider(config, kw_config_value(config, init, "providers")))
        return "activates the FIPS provider";
    return NULL;
}

kw_status kw_fips_refuse(const CONF *config, const char *path)
{
    static const char *const entries[] = {"openssl_conf", "nodejs_conf"};

    for (size_t i = 0; i < KW_COUNT(entries); i++) {
        const char *sign = sign_of_fips(config, kw_config_value(config, "default", entries[i]));
        if (sign != NULL)
            return kw_fail(KW_ERROR_CONFIG,
                           "%s %s, and Keyward is not a validated FIPS module: it would either "
                           "find no algorithms or take programs out of FIPS mode" KW_FIX
                           "use Keyward only with a config that need not comply with FIPS",
                           path, sign);
    }
    return KW_OK;
}
