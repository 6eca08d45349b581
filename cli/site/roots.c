#include "site/roots.h"

#include "core/keyfile/root.h"
#include "files/path.h"
#include "print/print.h"
#include "site/credential.h"
#include "site/new_root.h"
#include "site/units.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void warn_of_missing(const char *named)
{
    kw_print_warning("the root %s is missing: restore it, or bring its keys back with "
                     "`keyward reseal --root RECOVERY`",
                     named);
}

/* The root that the config names, as after a rotation; else one in the site; else a new one. */
static kw_status place_root(const kw_site *site, const char *name, const char *named,
                            char path[PATH_MAX])
{
    if (kw_credential_is_at(named) && !kw_path_exists(KW_CREDENTIAL_FILE))
        warn_of_missing(KW_CREDENTIAL_FILE);
    if (named != NULL && (kw_path_exists(named) || kw_credential_is_at(named)))
        return kw_path_format(path, "%s", named);

    kw_status status = kw_path_format(path, "%s/%s", site->folder, name);
    if (status == KW_OK && site->is_hosts && !kw_path_exists(path) &&
        (named == NULL || strcmp(named, path) != 0))
        status = kw_path_format(path, KW_HOST_ROOTS "/%s", name);
    if (status == KW_OK && named != NULL && !kw_path_exists(path))
        warn_of_missing(named);
    return status;
}

static kw_status check_root(const char *path)
{
    kw_root root = {0};
    kw_status status = KW_OK;

    if (kw_credential_is_at(path))
        status = kw_credential_check();
    else if (kw_path_exists(path))
        status = kw_root_read(path, &root);
    kw_root_wipe(&root);
    if (status != KW_OK)
        return kw_fail_within(status, "a root is never replaced, and the one there is of no use");
    return KW_OK;
}

static bool wants_credential(const kw_site *site)
{
    return site->is_hosts && site->keyd.values[KW_SETTING_ROOT] == NULL &&
           !kw_path_exists(site->keyd_root) && kw_units_serve(site) &&
           (kw_path_exists(KW_CREDENTIAL_FILE) || kw_credential_is_supported(site));
}

kw_status kw_roots_plan(kw_site *site)
{
    kw_status status =
        place_root(site, "inproc.root", site->provider.values[KW_SETTING_ROOT], site->inproc_root);

    if (status == KW_OK)
        status = place_root(site, "keyd.root", site->keyd.values[KW_SETTING_ROOT], site->keyd_root);
    if (status == KW_OK && wants_credential(site))
        status = kw_path_format(site->keyd_root, KW_CREDENTIAL_PATH);
    if (status == KW_OK)
        status = check_root(site->inproc_root);
    return status == KW_OK ? check_root(site->keyd_root) : status;
}

kw_status kw_roots_give_away(const char *path, uid_t owner)
{
    struct stat info;

    if (stat(path, &info) == 0 && info.st_uid == owner)
        return KW_OK;
    /* A link may lead to something that is not ours to give. */
    if (lstat(path, &info) == 0 && S_ISLNK(info.st_mode))
        return kw_fail(KW_ERROR_FILE,
                       "%s is a symbolic link" KW_FIX "give its target to keyd's user", path);
    if (lchown(path, owner, (gid_t)-1) != 0)
        return kw_fail(KW_ERROR_FILE, "cannot set the owner of %s: %m", path);
    return KW_OK;
}

static kw_status ensure_root(const kw_site *site, const char *path, const char *role,
                             const uid_t *owner)
{
    const bool is_credential = kw_credential_is_at(path);
    const kw_output output = {
        .path = is_credential ? KW_CREDENTIAL_FILE : path,
        .mode = KW_MODE_SECRET,
        .owner = is_credential ? NULL : owner,
    };
    char folder[PATH_MAX];
    kw_holder holder;

    if (kw_path_exists(output.path)) {
        printf("Kept %s: an existing root is never replaced.\n", output.path);
        return output.owner != NULL && !site->dry_run ? kw_roots_give_away(path, *owner) : KW_OK;
    }
    /* The credential is the host's, also when a copy of its configs names it. */
    if (is_credential && !site->is_hosts)
        return KW_OK;
    kw_status status = kw_path_parent(output.path, folder);
    if (status == KW_OK && !site->dry_run)
        status = kw_path_make_folders(folder);
    if (status == KW_OK && !site->dry_run)
        status = is_credential ? kw_credential_write(&output)
                               : kw_new_root_write(role, &output, &holder);
    if (status == KW_OK)
        kw_site_report(site, "Wrote", "write", output.path);
    return status;
}

kw_status kw_roots_ensure(const kw_site *site)
{
    const uid_t *keyd_owner = site->keyd_user != NULL ? &site->keyd_uid : NULL;

    kw_status status = ensure_root(site, site->inproc_root, KW_ROLE_INPROC, NULL);
    return status == KW_OK ? ensure_root(site, site->keyd_root, KW_ROLE_KEYD, keyd_owner) : status;
}
