/* A site is the folder that `keyward init` sets up. This is its plan, before anything is written.
 */
#pragma once

#include "arguments.h"
#include "core/config/layout.h"

#include <openssl/conf.h>
#include <sys/types.h>

#define KW_SITE_KEY_FILES_CONFIG "openssl.cnf"
#define KW_SITE_ALL_KEYS_CONFIG "all-keys.cnf"
#define KW_SITE_KEYD_CONFIG "keyd.conf"
#define KW_SITE_RUN_FOLDER "run"
#define KW_SITE_SOCKET "keyd.sock"
#define KW_SITE_SOCKET_TARGET KW_SITE_RUN_FOLDER "/" KW_SITE_SOCKET

/* Starts as {0}. Paths are absolute, and the pointers borrow from the arguments. */
typedef struct kw_site {
    char folder[PATH_MAX];
    char inproc_root[PATH_MAX];
    char keyd_root[PATH_MAX];
    char socket[PATH_MAX];
    kw_layout layout;
    const char *backend;
    const char *tcti;
    const kw_list *allow;
    const char *keyd_user; /* NULL if keyd runs as the caller */
    uid_t keyd_uid;
    char included_path[PATH_MAX];
    CONF *included; /* the config that ours extend; NULL if there is none */
} kw_site;

/* Refuses what could not work, and changes nothing. Call kw_site_free, also after a failure. */
kw_status kw_site_plan(const kw_arguments *arguments, kw_site *site);
void kw_site_free(kw_site *site);
