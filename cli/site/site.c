#include "site/site.h"

#include "core/base/user.h"
#include "core/config/config.h"
#include "core/keyfile/kind.h"
#include "files/path.h"
#include "invocation.h"
#include "print/print.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static kw_status plan_users(const kw_arguments *arguments, kw_site *site)
{
    site->allow = &arguments->lists[KW_OPTION_ALLOW];
    for (size_t i = 0; i < site->allow->count; i++) {
        const char *name = site->allow->items[i];
        uid_t user;
        gid_t group;
        kw_status status =
            name[0] == '@' ? kw_group_find(name + 1, &group) : kw_user_find(name, &user);
        if (status != KW_OK)
            return kw_fail_within(status, "--allow");
    }

    site->keyd_user = arguments->values[KW_OPTION_KEYD_USER];
    if (site->keyd_user == NULL)
        return KW_OK;
    kw_status status = kw_user_find(site->keyd_user, &site->keyd_uid);
    if (status != KW_OK)
        return kw_fail_within(status, "--keyd-user");
    if (geteuid() != 0 && geteuid() != site->keyd_uid)
        return kw_fail(KW_ERROR_DENIED,
                       "only root can give files to %s" KW_FIX "run this command as root",
                       site->keyd_user);
    return KW_OK;
}

static kw_status plan_paths(const char *folder, kw_site *site)
{
    const size_t socket_limit = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;
    const char *bound = site->keyd_user != NULL ? KW_SITE_SOCKET_TARGET : KW_SITE_SOCKET;

    kw_status status = kw_path_resolve(folder, site->folder);
    if (status != KW_OK)
        return status;
    if (strlen(site->folder) + 1 + strlen(bound) > socket_limit)
        return kw_fail(KW_ERROR_LIMIT,
                       "the path of keyd's socket would be too long (the limit is %zu bytes)" KW_FIX
                       "choose a shorter folder than %s",
                       socket_limit, site->folder);
    status = kw_path_format(site->inproc_root, "%s/inproc.root", site->folder);
    if (status == KW_OK)
        status = kw_path_format(site->keyd_root, "%s/keyd.root", site->folder);
    if (status == KW_OK)
        status = kw_path_format(site->socket, "%s/" KW_SITE_SOCKET, site->folder);
    return status == KW_OK ? kw_layout_find(&site->layout) : status;
}

/* Whoever can write to the folder can name a module that root's programs will load. */
static kw_status check_existing_folder(const kw_site *site)
{
    struct stat info;

    if (stat(site->folder, &info) != 0)
        return KW_OK;
    if (!S_ISDIR(info.st_mode))
        return kw_fail(KW_ERROR_FILE, "%s is not a folder", site->folder);

    bool shared = (info.st_mode & (S_IWGRP | S_IWOTH)) != 0;
    if (site->keyd_user != NULL && site->keyd_uid != geteuid() &&
        (shared || info.st_uid == site->keyd_uid))
        return kw_fail(KW_ERROR_DENIED,
                       "%s could replace the configs in %s" KW_FIX
                       "make root that folder's owner and give it mode 0755",
                       site->keyd_user, site->folder);
    if (shared)
        kw_print_warning("other users can write to %s, so they could replace the configs and keyd "
                         "will refuse it; give it mode 0755",
                         site->folder);
    if ((site->keyd_user != NULL || site->allow->count > 0) && !(info.st_mode & S_IXOTH))
        kw_print_warning("other users cannot enter %s to reach keyd's socket; give it mode 0755",
                         site->folder);
    return KW_OK;
}

/* A config that included itself would never finish loading. */
static kw_status check_included_is_not_ours(const kw_site *site)
{
    static const char *const names[] = {KW_SITE_KEY_FILES_CONFIG, KW_SITE_ALL_KEYS_CONFIG};
    char path[PATH_MAX];

    for (size_t i = 0; i < KW_COUNT(names); i++) {
        kw_status status = kw_path_format(path, "%s/%s", site->folder, names[i]);
        if (status != KW_OK)
            return status;
        if (kw_path_same_file(path, site->included_path))
            return kw_fail(KW_ERROR_INVALID,
                           "%s is the config that the new ones would include" KW_FIX
                           "choose another folder, or another file with --include",
                           path);
    }
    return KW_OK;
}

static kw_status plan_included(const char *chosen, kw_site *site)
{
    kw_status status = chosen != NULL ? kw_path_resolve(chosen, site->included_path)
                                      : kw_system_config_path(site->included_path);

    if (status != KW_OK || (chosen == NULL && access(site->included_path, F_OK) != 0))
        return status;
    status = check_included_is_not_ours(site);
    return status == KW_OK ? kw_config_parse(site->included_path, &site->included) : status;
}

kw_status kw_site_plan(const kw_arguments *arguments, kw_site *site)
{
    static const kw_settings defaults;
    const char *backend = arguments->values[KW_OPTION_BACKEND];
    const char *tcti = arguments->values[KW_OPTION_TCTI];

    site->backend = backend != NULL ? backend : KW_BACKEND_INPROC;
    site->tcti = tcti != NULL ? tcti : kw_settings_get(&defaults, KW_SETTING_TCTI);

    kw_status status = plan_users(arguments, site);
    if (status == KW_OK)
        status = plan_paths(arguments->operand, site);
    if (status == KW_OK)
        status = check_existing_folder(site);
    return status == KW_OK ? plan_included(arguments->values[KW_OPTION_INCLUDE], site) : status;
}

void kw_site_free(kw_site *site)
{
    NCONF_free(site->included);
    site->included = NULL;
}
