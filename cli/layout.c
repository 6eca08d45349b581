#include "layout.h"

#include "path.h"

#include <stdlib.h>
#include <string.h>

/* meson's folders are relative to the prefix, unless they lie outside it. */
static kw_status installed_path(const char *prefix, const char *folder, const char *name,
                                char path[PATH_MAX])
{
    if (folder[0] == '/')
        return kw_path_format(path, "%s/%s", folder, name);
    return kw_path_format(path, "%s/%s/%s", prefix, folder, name);
}

/* The prefix that `command` is installed under, if it looks installed. */
static bool find_prefix(const char *command, char prefix[PATH_MAX])
{
    static const char suffix[] = "/" KW_BIN_DIR;

    if (kw_path_parent(command, prefix) != KW_OK || strlen(prefix) < strlen(suffix))
        return false;
    char *tail = prefix + strlen(prefix) - strlen(suffix);
    if (strcmp(tail, suffix) != 0)
        return false;
    *tail = '\0';
    return true;
}

static kw_status find_part(const char *command, const char *installed_folder,
                           const char *build_folder, const char *name, char path[PATH_MAX])
{
    char base[PATH_MAX];
    char candidate[PATH_MAX];

    if (find_prefix(command, base) && installed_path(base, installed_folder, name, path) == KW_OK &&
        kw_path_exists(path))
        return KW_OK;
    if (kw_path_parent(command, base) == KW_OK &&
        kw_path_format(candidate, "%s/../%s/%s", base, build_folder, name) == KW_OK &&
        realpath(candidate, path) != NULL)
        return KW_OK;
    return installed_path(KW_PREFIX, installed_folder, name, path);
}

kw_status kw_layout_find(kw_layout *layout)
{
    kw_status status = KW_OK;

    if (realpath("/proc/self/exe", layout->command) == NULL)
        status = installed_path(KW_PREFIX, KW_BIN_DIR, "keyward", layout->command);
    if (status == KW_OK)
        status = find_part(layout->command, KW_MODULE_DIR, "src", "keyward.so", layout->module);
    if (status == KW_OK)
        status = find_part(layout->command, KW_KEYD_DIR, "keyd", "keyd", layout->keyd);
    return status;
}
