/* File names and folders. */
#pragma once

#include "core/base/status.h"

#include <limits.h>
#include <stdbool.h>

/* Like snprintf, but fails rather than cut a name short. */
kw_status kw_path_format(char path[PATH_MAX], const char *format, ...) KW_PRINTF(2);

/* The folder that holds `path`. */
kw_status kw_path_parent(const char *path, char parent[PATH_MAX]);

/* Like realpath, for a path whose last parts need not exist yet. */
kw_status kw_path_resolve(const char *path, char resolved[PATH_MAX]);

/* Like `mkdir -p` with mode 0755, whatever the umask, and durable. `path` is absolute. */
kw_status kw_path_make_folders(const char *path);

/* Makes the creation, replacement or removal of `path` survive a power cut. */
kw_status kw_path_sync_parent(const char *path);

/* True for a dangling symbolic link too. */
bool kw_path_exists(const char *path);

/* Whether both names lead to one file. */
bool kw_path_same_file(const char *a, const char *b);
