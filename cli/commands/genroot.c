#include "commands/command.h"

#include "core/keyfile/kind.h"
#include "print/print.h"
#include "site/new_root.h"

#include <stdio.h>

static const char *role_of(const kw_arguments *arguments)
{
    const char *role = arguments->values[KW_OPTION_ROLE];

    return role != NULL ? role : KW_ROLE_RECOVERY;
}

static kw_status check(const kw_arguments *arguments)
{
    const char *role = role_of(arguments);

    if (kw_kind_role(kw_kind_named(KW_KIND_ROOT), role)->name == NULL)
        return kw_fail(KW_ERROR_INVALID,
                       "unknown role '%s'" KW_FIX "choose recovery, keyd or inproc", role);
    return KW_OK;
}

static kw_status run(const kw_arguments *arguments, kw_invocation *invocation)
{
    const kw_output output = kw_command_output(arguments);
    char text[KW_HOLDER_TEXT_SIZE];
    kw_holder holder;

    (void)invocation;
    kw_status status = kw_output_check(&output);
    if (status == KW_OK)
        status = kw_new_root_write(role_of(arguments), &output, &holder);
    if (status != KW_OK)
        return status;

    printf("Wrote %s: %s\n\n", output.path, kw_holder_text(&holder, text));
    if (!kw_role_of(&holder)->is_offline) {
        puts("Back it up. Then make it the `root` setting, and the present root `old_root`.");
        return KW_OK;
    }
    fputs("Give a key a slot for it:\n  keyward reseal key.pem --add root:", stdout);
    kw_print_shell_word(output.path);
    puts("\nThen keep it offline: it opens every key file that has such a slot.");
    return KW_OK;
}

const kw_command kw_command_genroot = {
    .name = "genroot",
    .summary = "Make a recovery root",
    .synopsis = "--out FILE [--role ROLE] [--force]",
    .help = "Makes a recovery root. A key with a slot for it survives the loss of its other\n"
            "holders. Keep the file offline: it opens every key that is sealed to it.\n\n"
            "Options:\n"
            "  --out FILE   Where to write it, with mode 0600\n"
            "  --role ROLE  recovery (the default); or keyd or inproc, to rotate that root\n"
            "  --force      Replace FILE if it exists, unless it is a root\n\n"
            "Example:\n"
            "  keyward genroot --out /media/usb/recovery.root\n"
            "  keyward genkey --type p256 --out key.pem --for ipc,root:/media/usb/recovery.root\n",
    .required = KW_OPTION_BIT(KW_OPTION_OUT),
    .optional = KW_OPTION_BIT(KW_OPTION_ROLE) | KW_OPTION_BIT(KW_OPTION_FORCE),
    .check = check,
    .run = run,
};
