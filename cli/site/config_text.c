#include "site/config_text.h"

#include "core/config/config.h"
#include "core/keyfile/kind.h"
#include "print/print.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define OWN_SECTION "keyward_sect"

/* Remembers its first failure, so that a config reads as one run of calls. */
typedef struct writer {
    kw_buffer *text;
    kw_status status;
} writer;

static void put(writer *out, const char *text)
{
    kw_buffer_append(out->text, kw_span_of_text(text));
}

/* Within double quotes only the quote and the backslash mean anything; see config(5). */
static void put_value(writer *out, const char *value)
{
    bool plain = true;

    for (const char *next = value; *next != '\0'; next++) {
        if (iscntrl((unsigned char)*next) && out->status == KW_OK)
            out->status = kw_fail(KW_ERROR_INVALID,
                                  "a config cannot hold the control character in \"%s\"", value);
        plain = plain && (isalnum((unsigned char)*next) || strchr("/._-+:,@=?!", *next) != NULL);
    }
    put(out, plain ? "" : "\"");
    for (const char *next = value; *next != '\0'; next++)
        kw_buffer_format(out->text, "%s%c", *next == '"' || *next == '\\' ? "\\" : "", *next);
    put(out, plain ? "\n" : "\"\n");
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

static void put_section(writer *out, const char *name)
{
    kw_buffer_format(out->text, "\n[%s]\n", name);
}

static kw_status finish(const writer *out)
{
    return out->status != KW_OK ? out->status : kw_buffer_status(out->text);
}

/* What the included config sets `name` to, else `fallback`. */
static const char *inherited(const kw_site *site, const char *section, const char *name,
                             const char *fallback)
{
    const char *value = site->included ? kw_config_value(site->included, section, name) : NULL;
    return value != NULL && *value != '\0' ? value : fallback;
}

/* A clause is [?|-]NAME, perhaps followed by a comparison; see property(7). */
static bool is_about_provider(const char *clause)
{
    const char *name = clause + strspn(clause, " \t?-");
    size_t length = strcspn(name, " \t=!,");

    return length == strlen("provider") && strncasecmp(name, "provider", length) == 0;
}

/* Lets a signature that a program fetches by name, as OpenSSL 3.4 allows, reach a Keyward key. */
#if OPENSSL_VERSION_PREREQ(3, 4)
#define DISPATCH_CLAUSE "?keyward.dispatch=yes,"
#else
#define DISPATCH_CLAUSE ""
#endif

/* Keeps the clauses of `query`, except one about the provider: a query may have only one. */
static void put_properties(writer *out, const char *query, const char *ours)
{
    kw_buffer value = {0};

    while (*query != '\0') {
        const kw_span clause = {(const uint8_t *)query, strcspn(query, ",")};
        const bool dispatches =
            memmem(clause.data, clause.size, "keyward.", strlen("keyward.")) != NULL;
        if (!dispatches && !is_about_provider(query)) {
            kw_buffer_append(&value, clause);
            kw_buffer_append(&value, kw_span_of_text(","));
        } else if (memmem(clause.data, clause.size, "keyward", strlen("keyward")) == NULL) {
            kw_print_warning("\"%s\" replaces \"%.*s\" in the included default_properties", ours,
                             (int)clause.size, query);
        }
        query += clause.size;
        query += strspn(query, ",");
    }
    kw_buffer_append(&value, kw_span_of_text(ours));
    put_built_setting(out, "default_properties", &value);
}

/*
 * OpenSSL follows one chain of sections from `openssl_conf`. A chain of our own would cut off the
 * included config's, and its TLS policy with it, so we reopen its sections by their names.
 */
static void put_activation(writer *out, const kw_site *site, const char *properties)
{
    const char *init = inherited(site, "default", "openssl_conf", "keyward_init");
    const char *providers = inherited(site, init, "providers", "keyward_providers");
    const char *algorithms = inherited(site, init, "alg_section", "keyward_algorithms");
    const char *builtin = inherited(site, providers, "default", "keyward_default_provider");

    if (site->included != NULL) {
        put(out, "\n# The settings in this file, such as its TLS policy, stay in force.\n");
        put(out, ".include ");
        put_value(out, site->included_path);
    }
    put_section(out, "default");
    put_setting(out, "openssl_conf", init);
    put_setting(out, "nodejs_conf", init);
    put_section(out, init);
    put_setting(out, "providers", providers);
    put_setting(out, "alg_section", algorithms);
    put_section(out, algorithms);
    put_properties(out, inherited(site, algorithms, "default_properties", ""), properties);
    put_section(out, providers);
    put_setting(out, "default", builtin);
    put_setting(out, "keyward", OWN_SECTION);
    put_section(out, builtin);
    put_setting(out, "activate", "1");
}

static kw_status write_openssl_config(const kw_site *site, const char *heading,
                                      const char *properties, kw_buffer *text)
{
    writer out = {.text = text};

    put(&out, heading);
    put_activation(&out, site, properties);
    put_section(&out, OWN_SECTION);
    put_setting(&out, "module", site->layout.module);
    put_setting(&out, "activate", "1");
    put(&out, "# Where private keys are kept. Restart the application after a change.\n");
    put_setting(&out, "backend", site->backend);
    put(&out, "# For inproc:\n");
    put_setting(&out, "root", site->inproc_root);
    put(&out, "# For ipc:\n");
    put_setting(&out, "socket", site->socket);
    put_setting(&out, "abstract_socket", "on");
    if (site->keyd_user != NULL)
        put_setting(&out, "keyd_user", site->keyd_user);
    put(&out, "# For tpm:\n");
    put_setting(&out, "tcti", site->tcti);
    return finish(&out);
}

kw_status kw_config_text_key_files(const kw_site *site, kw_buffer *text)
{
    return write_openssl_config(
        site,
        "# Keyward for applications: only Keyward key files reach the backend.\n"
        "# Name this file in OPENSSL_CONF.\n",
        DISPATCH_CLAUSE "?provider!=keyward", text);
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
    put_setting(&out, "tcti", site->tcti);
    put(&out, "\n");
    put_setting(&out, "socket", site->socket);
    put(&out,
        "# Users and @groups to serve besides root and keyd's own user, with commas between.\n"
        "# nginx's workers connect as their own user, so it must be here.\n");
    put_built_setting(&out, "allow", &allow);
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
