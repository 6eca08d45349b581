#include "site/config_text.h"

#include "core/config/config.h"
#include "core/keyfile/kind.h"
#include "print/print.h"
#include "site/config_edit.h"
#include "site/query.h"

#include <string.h>

/* Lets a signature that a program fetches by name, as OpenSSL 3.4 allows, reach a Keyward key. */
#if OPENSSL_VERSION_PREREQ(3, 4)
#define DISPATCH_CLAUSE "?keyward.dispatch=yes,"
#else
#define DISPATCH_CLAUSE ""
#endif
#define KEY_FILES_QUERY DISPATCH_CLAUSE "?provider!=keyward"

/* OpenSSL follows one chain of sections from `entry`. These name those that a config lacks. */
typedef struct chain {
    const char *entry;
    const char *init;
    const char *providers;
    const char *algorithms;
} chain;

static const chain openssl_chain = {"openssl_conf", "keyward_init", "keyward_providers",
                                    "keyward_algorithms"};
static const chain node_chain = {"nodejs_conf", "keyward_node_init", "keyward_node_providers",
                                 "keyward_node_algorithms"};

/* Remembers its first failure, so that a config reads as one run of calls. */
typedef struct writer {
    kw_buffer *text;
    kw_status status;
} writer;

static void put(writer *out, const char *text)
{
    kw_buffer_append(out->text, kw_span_of_text(text));
}

static void put_value(writer *out, const char *value)
{
    if (out->status == KW_OK)
        out->status = kw_config_edit_quote(out->text, value);
    put(out, "\n");
}

static void put_setting(writer *out, const char *name, const char *value)
{
    put(out, name);
    put(out, *value != '\0' ? " = " : " =");
    put_value(out, value);
}

/* Takes a value that was built up in a buffer, and frees that. */
static void put_built_setting(writer *out, const char *name, kw_buffer *value)
{
    kw_buffer_append(value, (kw_span){(const uint8_t *)"", 1});
    if (out->status == KW_OK)
        out->status = kw_buffer_status(value);
    if (out->status == KW_OK)
        put_setting(out, name, (const char *)value->data);
    kw_buffer_free(value);
}

static void put_kept(writer *out, const kw_settings *kept, kw_setting setting)
{
    if (kept->values[setting] != NULL)
        put_setting(out, kw_setting_name(setting), kept->values[setting]);
}

static void put_section(writer *out, const char *name)
{
    kw_buffer_format(out->text, "\n[%s]\n", name);
}

static kw_status finish(const writer *out)
{
    return out->status != KW_OK ? out->status : kw_buffer_status(out->text);
}

/* What `config`, which may be NULL, sets `name` to, else `fallback`. */
static const char *inherited(const CONF *config, const char *section, const char *name,
                             const char *fallback)
{
    const char *value = config != NULL ? kw_config_value(config, section, name) : NULL;
    return value != NULL && *value != '\0' ? value : fallback;
}

/* Keeps the clauses of `query`, except one about the provider: a query may have only one. */
static void put_properties(writer *out, const char *query, const char *ours)
{
    kw_buffer value = {0};
    char clause[KW_CLAUSE_SIZE];
    kw_span written;

    while (kw_query_next(&query, &written, clause)) {
        if (!kw_query_is_about_provider(clause) && strstr(clause, "keyward.") == NULL) {
            kw_buffer_append(&value, written);
            kw_buffer_append(&value, kw_span_of_text(","));
        } else if (strstr(clause, "keyward") == NULL) {
            kw_print_warning("\"%s\" replaces \"%s\" in the included default_properties", ours,
                             clause);
        }
    }
    kw_buffer_append(&value, kw_span_of_text(ours));
    put_built_setting(out, "default_properties", &value);
}

/*
 * A chain of our own would cut off that of `base`, and its TLS policy with it, so we reopen its
 * sections by their names. `properties` is NULL to leave its query alone.
 */
static void put_activation(writer *out, const CONF *base, const chain *names, const char *section,
                           const char *properties)
{
    const char *init = inherited(base, "default", names->entry, names->init);
    const char *providers = inherited(base, init, "providers", names->providers);
    const char *algorithms = inherited(base, init, "alg_section", names->algorithms);
    const char *builtin = inherited(base, providers, "default", "keyward_default_provider");

    put_section(out, "default");
    put_setting(out, names->entry, init);
    put_section(out, init);
    put_setting(out, "providers", providers);
    put_setting(out, "alg_section", algorithms);
    put_section(out, algorithms);
    if (properties != NULL)
        put_properties(out, inherited(base, algorithms, "default_properties", ""), properties);
    put_section(out, providers);
    put_setting(out, "default", builtin);
    put_setting(out, "keyward", section);
    put_section(out, builtin);
    put_setting(out, "activate", "1");
}

static void put_provider(writer *out, const kw_site *site, const char *section)
{
    put_section(out, section);
    put_setting(out, "module", site->layout.module);
    put_setting(out, "activate", "1");
    put(out, "# Where private keys are kept. Restart the application after a change.\n");
    put_setting(out, "backend", site->backend);
    if (site->recovery[0] != '\0')
        put_setting(out, "recovery", site->recovery);
    put(out, "# For inproc:\n");
    put_setting(out, "root", site->inproc_root);
    put_kept(out, &site->provider, KW_SETTING_OLD_ROOT);
    put(out, "# For ipc:\n");
    put_setting(out, "socket", site->socket);
    put_setting(out, "abstract_socket", "on");
    if (site->keyd_user != NULL)
        put_setting(out, "keyd_user", site->keyd_user);
    put(out, "# For tpm:\n");
    put_setting(out, "tcti", site->tcti);
}

static kw_status write_openssl_config(const kw_site *site, const char *heading,
                                      const char *properties, kw_buffer *text)
{
    writer out = {.text = text};

    put(&out, heading);
    if (site->included != NULL) {
        put(&out, "\n# The settings in this file, such as its TLS policy, stay in force.\n");
        put(&out, ".include ");
        put_value(&out, site->included_path);
    }
    put_activation(&out, site->included, &openssl_chain, KW_SITE_SECTION, properties);
    put_section(&out, "default");
    put_setting(&out, node_chain.entry,
                inherited(site->included, "default", openssl_chain.entry, openssl_chain.init));
    put_provider(&out, site, KW_SITE_SECTION);
    return finish(&out);
}

/* A preference for the default provider keeps ordinary keys from Keyward as well as ours does. */
static void put_system_activation(writer *out, const CONF *base, const chain *names)
{
    const char *init = inherited(base, "default", names->entry, NULL);
    const char *algorithms = inherited(base, init, "alg_section", NULL);
    const char *query = inherited(base, algorithms, "default_properties", NULL);
    const char *properties = KEY_FILES_QUERY;
    char clause[KW_CLAUSE_SIZE];

    while (out->status == KW_OK && kw_query_next(&query, NULL, clause)) {
        if (strcmp(clause, "?provider=default") == 0)
            properties = NULL;
        else if (kw_query_is_about_provider(clause))
            out->status = kw_fail(KW_ERROR_CONFIG,
                                  "Keyward would have to replace \"%s\" in `default_properties`, "
                                  "for every program" KW_FIX
                                  "remove that, or use `keyward init` and OPENSSL_CONF",
                                  clause);
    }
    put_activation(out, base, names, KW_SITE_SYSTEM_SECTION, properties);
}

kw_status kw_config_text_activation(const CONF *base, const char *settings, kw_buffer *text)
{
    writer out = {.text = text};

    put_system_activation(&out, base, &openssl_chain);
    put_system_activation(&out, base, &node_chain);
    put_section(&out, KW_SITE_SYSTEM_SECTION);
    put(&out, "# Without this file or its module, programs run on without Keyward.\n");
    put_setting(&out, "soft_load", "1");
    put(&out, ".include ");
    put_value(&out, settings);
    return finish(&out);
}

kw_status kw_config_text_system(const kw_site *site, kw_buffer *text)
{
    writer out = {.text = text};

    put(&out,
        "# Keyward for every program that does not set OPENSSL_CONF. OpenSSL's system config\n"
        "# includes this file, so after a change run `keyward enable`, which tries it.\n");
    put_provider(&out, site, KW_SITE_SYSTEM_SECTION);
    return finish(&out);
}

kw_status kw_config_text_key_files(const kw_site *site, kw_buffer *text)
{
    return write_openssl_config(
        site,
        "# Keyward for applications: only Keyward key files reach the backend.\n"
        "# Name this file in OPENSSL_CONF.\n",
        KEY_FILES_QUERY, text);
}

kw_status kw_config_text_all_keys(const kw_site *site, kw_buffer *text)
{
    return write_openssl_config(
        site,
        "# Keyward for all keys: key generation, ephemeral key exchange and ordinary keys go to\n"
        "# the backend too. Name this file in OPENSSL_CONF for `openssl speed` or `genpkey`.\n",
        "?provider=keyward", text);
}

kw_status kw_config_text_keyd(const kw_site *site, kw_buffer *text)
{
    writer out = {.text = text};
    kw_buffer allow = {0};

    for (size_t i = 0; i < site->allow->count; i++)
        kw_buffer_format(&allow, "%s%s", i > 0 ? "," : "", site->allow->items[i]);
    put(&out, "# Settings for keyd. Name this file with `keyd --config`.\n\n");
    put(&out, "# Where keyd keeps private keys.\n");
    put_setting(&out, "backend", kw_kind_of_backend(site->backend)->backend);
    put_setting(&out, "root", site->keyd_root);
    put_kept(&out, &site->keyd, KW_SETTING_OLD_ROOT);
    put_setting(&out, "tcti", site->tcti);
    put(&out, "\n");
    put_setting(&out, "socket", site->socket);
    put(&out,
        "# Users and @groups to serve besides root and keyd's own user, with commas between.\n"
        "# nginx's workers connect as their own user, so it must be here.\n");
    put_built_setting(&out, "allow", &allow);
    put_kept(&out, &site->keyd, KW_SETTING_REVOKED);
    return finish(&out);
}

kw_status kw_config_text_abstract_socket(const kw_site *site, kw_buffer *text)
{
    writer out = {.text = text};

    (void)site;
    put(&out,
        "# While this file is here, keyd also listens on an abstract socket, so that services\n"
        "# in chroots reach it. What the file holds does not matter.\n");
    return finish(&out);
}
