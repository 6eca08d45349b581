#include "site/credential.h"

#include "core/keyfile/root.h"
#include "files/path.h"
#include "print/print.h"
#include "site/tool.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#define TOOL "systemd-creds"

static const char name_option[] = "--name=" KW_CREDENTIAL_NAME;

bool kw_credential_is_at(const char *path)
{
    return path != NULL && strcmp(path, KW_CREDENTIAL_PATH) == 0;
}

/* Binds to no PCR, or an update of the firmware or of Secure Boot's lists would destroy it. */
static kw_status seal(kw_span plain, kw_buffer *sealed)
{
    return kw_tool_run(KW_WORDS(TOOL, "encrypt", name_option, "--tpm2-pcrs=", "-", "-"), plain,
                       sealed);
}

static bool is_in_memory(const char *path)
{
    struct statfs info;
    return statfs(path, &info) != 0 || info.f_type == TMPFS_MAGIC;
}

/* In some containers systemd encrypts credentials but cannot hand them to a unit. */
static kw_status try_in_a_unit(void)
{
    static const char user[] = "User=" KW_HOST_USER;
    kw_buffer sealed = {0};
    kw_buffer property = {0};

    kw_status status = seal(kw_span_of_text("trial"), &sealed);
    kw_buffer_format(&property, "SetCredentialEncrypted=" KW_CREDENTIAL_NAME ":");
    kw_buffer_append(&property, kw_buffer_span(&sealed));
    kw_buffer_append(&property, (kw_span){(const uint8_t *)"", 1});
    if (status == KW_OK)
        status = kw_buffer_status(&property);
    if (status == KW_OK)
        status =
            kw_tool_run(KW_WORDS("systemd-run", "--quiet", "--service-type=oneshot", "--collect",
                                 "-p", user, "-p", (const char *)property.data, "true"),
                        (kw_span){0}, NULL);
    kw_buffer_free(&sealed);
    kw_buffer_free(&property);
    return status;
}

bool kw_credential_is_supported(const kw_site *site)
{
    /* systemd discards its secret when the machine's id changes. */
    if (is_in_memory("/etc/machine-id") || is_in_memory("/var/lib/systemd") ||
        kw_tool_run(KW_WORDS(TOOL, "--version"), (kw_span){0}, NULL) != KW_OK)
        return false;
    /* Encrypting makes that secret, and a dry run makes nothing. */
    if (site->dry_run || try_in_a_unit() == KW_OK)
        return true;
    kw_print_warning("keyd's root will be a plain file, since encrypted credentials do not work "
                     "here: %s",
                     kw_error_without_fix());
    return false;
}

kw_status kw_credential_check(void)
{
    static const char file[] = KW_CREDENTIAL_FILE;

    if (!kw_path_exists(file) ||
        kw_tool_run(KW_WORDS(TOOL, "decrypt", name_option, file, "-"), (kw_span){0}, NULL) == KW_OK)
        return KW_OK;
    return kw_fail(KW_ERROR_DAMAGED,
                   "%s opens only for root, on the host that made it (%s)" KW_FIX
                   "on another host move it away, run this again, and bring each key back with "
                   "`keyward reseal KEY --root RECOVERY --add ipc`",
                   file, kw_error_message());
}

kw_status kw_credential_write(const kw_output *output)
{
    kw_root root = {0};
    kw_buffer text = {0};
    kw_buffer sealed = {0};

    kw_status status = kw_root_generate(KW_ROLE_KEYD, &root);
    if (status == KW_OK)
        status = kw_root_to_pem(&root, &text);
    if (status == KW_OK)
        status = seal(kw_buffer_span(&text), &sealed);
    if (status == KW_OK)
        status = kw_output_write(output, kw_buffer_span(&sealed));
    kw_buffer_free(&sealed);
    kw_buffer_free(&text);
    kw_root_wipe(&root);
    return status;
}
