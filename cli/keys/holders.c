#include "keys/holders.h"

#include <string.h>
#include <unistd.h>

static kw_status open_backend(const char *name, const kw_settings *settings, kw_route *route)
{
    kw_status status = kw_backend_open(name, settings, &route->backend);

    if (status != KW_OK) {
        route->backend = NULL;
        return status;
    }
    status = kw_backend_describe(route->backend, &route->holder);
    if (status != KW_OK)
        kw_route_close(route);
    return status;
}

kw_status kw_route_open_root(const char *path, kw_route *route)
{
    kw_settings settings = {0};

    if (*path == '\0')
        return kw_fail(KW_ERROR_INVALID, "\"" KW_ROOT_PREFIX "\" needs a file name after it");
    if (access(path, R_OK) != 0)
        return kw_fail(KW_ERROR_FILE, "cannot read %s: %m; `keyward genroot` makes a recovery root",
                       path);
    kw_status status = kw_settings_set(&settings, KW_SETTING_ROOT, path);
    if (status == KW_OK)
        status = open_backend("inproc", &settings, route);
    kw_settings_free(&settings);
    return status;
}

kw_status kw_route_open(kw_context *context, const char *name, kw_route *route)
{
    const kw_settings *settings;

    if (strncmp(name, KW_ROOT_PREFIX, strlen(KW_ROOT_PREFIX)) == 0)
        return kw_route_open_root(name + strlen(KW_ROOT_PREFIX), route);

    kw_status status = kw_backend_check_name(name);
    if (status != KW_OK)
        return kw_fail(status, "%s (a root file is named as " KW_ROOT_PREFIX "FILE)",
                       kw_error_message());
    status = kw_context_settings(context, &settings);
    return status == KW_OK ? open_backend(name, settings, route) : status;
}

void kw_route_close(kw_route *route)
{
    if (route->backend != NULL)
        kw_backend_close(route->backend);
    route->backend = NULL;
}

static kw_status open_configured(kw_context *context, kw_holders *holders)
{
    const kw_settings *settings;

    kw_status status = kw_context_settings(context, &settings);
    if (status == KW_OK)
        status = open_backend(kw_settings_get(settings, KW_SETTING_BACKEND), settings,
                              &holders->routes[0]);
    holders->count = status == KW_OK ? 1 : 0;
    return status;
}

static kw_status open_named(kw_context *context, const kw_list *names, kw_holders *holders)
{
    if (names->count == 0)
        return open_configured(context, holders);

    for (size_t i = 0; i < names->count; i++) {
        kw_route route = {0};
        kw_status status = kw_route_open(context, names->items[i], &route);
        if (status != KW_OK)
            return status;
        if (kw_holders_include(holders, &route.holder))
            kw_route_close(&route);
        else
            holders->routes[holders->count++] = route;
    }
    return KW_OK;
}

static kw_status bind_to_pcrs(kw_holders *holders, const char *pcrs)
{
    bool bound = false;

    for (size_t i = 0; i < holders->count; i++) {
        if (strcmp(holders->routes[i].holder.kind, KW_KIND_TPM) == 0) {
            holders->routes[i].terms.pcrs = kw_span_of_text(pcrs);
            bound = true;
        }
    }
    if (!bound || pcrs[0] == '\0')
        return kw_fail(KW_ERROR_INVALID,
                       "--pcrs needs PCRs such as sha256:0,7, and a TPM among the holders");
    return KW_OK;
}

kw_status kw_holders_open(kw_context *context, const kw_arguments *arguments, kw_option list,
                          kw_holders *holders)
{
    const char *pcrs = arguments->values[KW_OPTION_PCRS];
    const kw_list *users = &arguments->lists[KW_OPTION_USERS];
    const kw_list *usage = &arguments->lists[KW_OPTION_USAGE];
    kw_status status =
        kw_policy_write(users->items, users->count, usage->items, usage->count, &holders->policy);

    if (status == KW_OK)
        status = open_named(context, &arguments->lists[list], holders);
    for (size_t i = 0; i < holders->count; i++) {
        holders->routes[i].terms.policy = kw_buffer_span(&holders->policy);
        holders->routes[i].terms.may_be_volatile = kw_arguments_has(arguments, KW_OPTION_VOLATILE);
    }
    return status == KW_OK && pcrs != NULL ? bind_to_pcrs(holders, pcrs) : status;
}

bool kw_holders_include(const kw_holders *holders, const kw_holder *holder)
{
    for (size_t i = 0; i < holders->count; i++) {
        if (kw_holder_equal(&holders->routes[i].holder, holder))
            return true;
    }
    return false;
}

void kw_holders_close(kw_holders *holders)
{
    while (holders->count > 0)
        kw_route_close(&holders->routes[--holders->count]);
    kw_buffer_free(&holders->policy);
}
