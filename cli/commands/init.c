#include "commands/command.h"

#include "backends/backend.h"
#include "core/base/file.h"
#include "core/base/user.h"
#include "core/keyfile/root.h"
#include "files/path.h"
#include "print/print.h"
#include "protocol/address.h"
#include "site/config_text.h"
#include "site/new_root.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CONFIG_KEY_FILES,
    CONFIG_ALL_KEYS,
    CONFIG_KEYD,
    CONFIG_ABSTRACT_SOCKET,
    CONFIG_COUNT,
};

typedef struct config {
    const char *name;
    kw_status (*render)(const kw_site *site, kw_buffer *text);
    char path[PATH_MAX];
    kw_output output;
    kw_buffer text;
    bool is_current;
} config;

static kw_status check(const kw_arguments *arguments)
{
    const char *backend = arguments->values[KW_OPTION_BACKEND];
    return backend != NULL ? kw_backend_check_name(backend) : KW_OK;
}

/* A config that is already as we would write it is no obstacle, so a rerun can finish the job. */
static kw_status plan_config(const kw_site *site, bool force, config *file)
{
    kw_buffer existing = {0};

    file->output = (kw_output){.path = file->path, .mode = KW_MODE_PUBLIC, .replace = force};
    kw_status status = kw_path_format(file->path, "%s/%s", site->folder, file->name);
    if (status == KW_OK)
        status = file->render(site, &file->text);
    if (status != KW_OK || !kw_path_exists(file->path))
        return status;

    file->is_current = kw_file_read(file->path, &existing) == KW_OK &&
                       kw_span_equal(kw_buffer_span(&existing), kw_buffer_span(&file->text));
    kw_buffer_free(&existing);
    return file->is_current ? KW_OK : kw_output_check(&file->output);
}

static kw_status write_config(const config *file)
{
    kw_status status =
        file->is_current ? KW_OK : kw_output_write(&file->output, kw_buffer_span(&file->text));

    if (status == KW_OK)
        printf(file->is_current ? "Kept %s, which is up to date.\n" : "Wrote %s.\n", file->path);
    return status;
}

static kw_status check_existing_root(const char *path)
{
    kw_root root = {0};

    kw_status status = kw_path_exists(path) ? kw_root_read(path, &root) : KW_OK;
    kw_root_wipe(&root);
    if (status != KW_OK)
        return kw_fail_within(status, "init never replaces a root, and cannot use the one there");
    return KW_OK;
}

static kw_status give_away(const char *path, uid_t owner)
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

static kw_status ensure_root(const char *path, const char *role, const uid_t *owner)
{
    const kw_output output = {.path = path, .mode = KW_MODE_SECRET, .owner = owner};
    kw_holder holder;

    if (kw_path_exists(path)) {
        printf("Kept %s: an existing root is never replaced.\n", path);
        return owner != NULL ? give_away(path, *owner) : KW_OK;
    }
    kw_status status = kw_new_root_write(role, &output, &holder);
    if (status == KW_OK)
        printf("Wrote %s.\n", path);
    return status;
}

static bool is_our_socket_link(const char *path)
{
    char target[sizeof(KW_SITE_SOCKET_TARGET) + 1] = {0};

    return readlink(path, target, sizeof(target) - 1) > 0 &&
           strcmp(target, KW_SITE_SOCKET_TARGET) == 0;
}

/* keyd's user must be able to create the socket but not to replace a config: it gets a subfolder.
 */
static kw_status link_socket(const kw_site *site)
{
    char folder[PATH_MAX];
    struct stat info;

    kw_status status = kw_path_format(folder, "%s/" KW_SITE_RUN_FOLDER, site->folder);
    if (status == KW_OK)
        status = kw_path_make_folders(folder);
    if (status == KW_OK)
        status = give_away(folder, site->keyd_uid);
    if (status != KW_OK || is_our_socket_link(site->socket))
        return status;

    /* A keyd that ran as the caller may have left its socket here. */
    if (lstat(site->socket, &info) == 0 && S_ISSOCK(info.st_mode))
        unlink(site->socket);
    if (symlink(KW_SITE_SOCKET_TARGET, site->socket) != 0)
        return kw_fail(KW_ERROR_FILE, "cannot create the link %s: %m", site->socket);
    return kw_path_sync_parent(site->socket);
}

static kw_status unlink_socket(const kw_site *site)
{
    if (is_our_socket_link(site->socket) && unlink(site->socket) != 0)
        return kw_fail(KW_ERROR_FILE, "cannot remove the link %s: %m", site->socket);
    return KW_OK;
}

/* The configs come last, so that none ever names a root that is not there. */
static kw_status write_site(const kw_site *site, const config configs[CONFIG_COUNT])
{
    const uid_t *keyd_owner = site->keyd_user != NULL ? &site->keyd_uid : NULL;

    kw_status status = kw_path_make_folders(site->folder);
    if (status == KW_OK)
        status = ensure_root(site->inproc_root, KW_ROLE_INPROC, NULL);
    if (status == KW_OK)
        status = ensure_root(site->keyd_root, KW_ROLE_KEYD, keyd_owner);
    if (status == KW_OK)
        status = keyd_owner != NULL ? link_socket(site) : unlink_socket(site);
    for (size_t i = 0; status == KW_OK && i < CONFIG_COUNT; i++)
        status = write_config(&configs[i]);
    return status;
}

static void print_keyd_command(const kw_site *site, const char *keyd_config)
{
    char user[KW_USER_TEXT_SIZE];

    fputs("  ", stdout);
    if (site->keyd_user != NULL && site->keyd_uid != geteuid()) {
        fputs("runuser -u ", stdout);
        kw_print_shell_word(kw_user_name(site->keyd_uid, user));
        fputs(" -- ", stdout);
    }
    kw_print_shell_word(site->layout.keyd);
    fputs(" --config ", stdout);
    kw_print_shell_word(keyd_config);
    putchar('\n');
}

static void print_backup_advice(const char *backend)
{
    const kw_kind *kind = kw_kind_of_backend(backend);

    if (kind->keys_can_move) {
        puts("\nBack up the two roots: a key is lost with the last root that it is sealed to.");
        return;
    }
    printf(
        "\nThe two roots serve only inproc and ipc. A key sealed to %s alone has no backup, and\n"
        "is lost with %s. To keep a way back, make a recovery root with\n"
        "`keyward genroot --out FILE`, make keys with `--for %s,root:FILE`, and keep FILE "
        "offline.\n",
        backend, kind->lost_with, backend);
}

static void print_next_steps(const kw_site *site, const config configs[CONFIG_COUNT])
{
    bool needs_keyd = kw_route_of(site->backend) == KW_ROUTE_KEYD;

    print_backup_advice(site->backend);
    if (needs_keyd) {
        puts("\nStart keyd, in another terminal or as a service:");
        print_keyd_command(site, configs[CONFIG_KEYD].path);
    }
    fputs("\nNext, make a key and a certificate. Start applications with the same OPENSSL_CONF.\n"
          "  export OPENSSL_CONF=",
          stdout);
    kw_print_shell_word(configs[CONFIG_KEY_FILES].path);
    fputs("\n  ", stdout);
    kw_print_shell_word(site->layout.command);
    puts(" genkey --type p256 --out key.pem\n"
         "  openssl req -new -x509 -key key.pem -subj /CN=localhost -out cert.pem");
    if (!needs_keyd && !kw_kind_of_backend(site->backend)->isolates) {
        puts("\nTo move the key out of the application later, start keyd:");
        print_keyd_command(site, configs[CONFIG_KEYD].path);
        puts("Then run `keyward reseal key.pem --add ipc --drop inproc`, and set the backend in\n"
             "openssl.cnf to ipc.");
    }
    if (!kw_path_exists(site->layout.module))
        kw_print_warning("the provider %s is not installed", site->layout.module);
}

static kw_status run(const kw_arguments *arguments, kw_invocation *invocation)
{
    config configs[CONFIG_COUNT] = {
        [CONFIG_KEY_FILES] = {.name = KW_SITE_KEY_FILES_CONFIG, .render = kw_config_text_key_files},
        [CONFIG_ALL_KEYS] = {.name = KW_SITE_ALL_KEYS_CONFIG, .render = kw_config_text_all_keys},
        [CONFIG_KEYD] = {.name = KW_SITE_KEYD_CONFIG, .render = kw_config_text_keyd},
        [CONFIG_ABSTRACT_SOCKET] = {.name = KW_ABSTRACT_SOCKET_FILE,
                                    .render = kw_config_text_abstract_socket},
    };
    kw_site site = {0};

    (void)invocation;
    kw_status status = kw_site_plan(arguments, &site);
    for (size_t i = 0; status == KW_OK && i < CONFIG_COUNT; i++)
        status = plan_config(&site, kw_arguments_has(arguments, KW_OPTION_FORCE), &configs[i]);
    if (status == KW_OK)
        status = check_existing_root(site.inproc_root);
    if (status == KW_OK)
        status = check_existing_root(site.keyd_root);
    if (status == KW_OK)
        status = write_site(&site, configs);
    if (status == KW_OK)
        print_next_steps(&site, configs);

    for (size_t i = 0; i < CONFIG_COUNT; i++)
        kw_buffer_free(&configs[i].text);
    kw_site_free(&site);
    return status;
}

const kw_command kw_command_init = {
    .name = "init",
    .summary = "Write the configs and roots for a machine",
    .synopsis = "DIR [--backend B] [--tcti T] [--allow USER] [--keyd-user U]\n"
                "                    [--include FILE] [--force]",
    .help = "Writes openssl.cnf, all-keys.cnf, keyd.conf, inproc.root and keyd.root into DIR, and\n"
            "prints the next steps. It never replaces a root, so it is safe to run again.\n\n"
            "Options:\n"
            "  --backend B     Where keys are kept, such as inproc or ipc (default: inproc)\n"
            "  --tcti T        The TPM, as a tpm2-tss TCTI string (default: device:/dev/tpmrm0)\n"
            "  --allow USER    A user or @group that keyd serves, such as nginx's workers.\n"
            "                  Repeat it, or put commas between.\n"
            "  --keyd-user U   The user that keyd runs as, and that owns keyd.root\n"
            "  --include FILE  The OpenSSL config to extend (default: the system's)\n"
            "  --force         Replace configs that differ\n\n"
            "Example:\n"
            "  keyward init /etc/keyward --backend ipc --keyd-user keyd --allow www-data\n",
    .operand = "DIR",
    .optional = KW_OPTION_BIT(KW_OPTION_BACKEND) | KW_OPTION_BIT(KW_OPTION_TCTI) |
                KW_OPTION_BIT(KW_OPTION_ALLOW) | KW_OPTION_BIT(KW_OPTION_KEYD_USER) |
                KW_OPTION_BIT(KW_OPTION_INCLUDE) | KW_OPTION_BIT(KW_OPTION_FORCE),
    .check = check,
    .run = run,
};
