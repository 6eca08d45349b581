#include "command.h"

#include "new_root.h"
#include "print.h"

#include <stdio.h>

static kw_status run(const kw_arguments *arguments, kw_context *context)
{
    const kw_output output = {
        .path = arguments->values[KW_OPTION_OUT],
        .mode = KW_MODE_SECRET,
        .replace = kw_arguments_has(arguments, KW_OPTION_FORCE),
    };
    char text[KW_HOLDER_TEXT_SIZE];
    kw_holder holder;

    (void)context;
    kw_status status = kw_output_check(&output);
    if (status == KW_OK)
        status = kw_new_root_write(KW_ROLE_RECOVERY, &output, &holder);
    if (status != KW_OK)
        return status;

    printf("Wrote %s: %s\n\n", output.path, kw_holder_text(&holder, text));
    fputs("Give a key a slot for it:\n  keyward reseal key.pem --add root:", stdout);
    kw_print_shell_word(output.path);
    puts("\nThen keep it offline: it opens every key file that has such a slot.");
    return KW_OK;
}

const kw_command kw_command_genroot = {
    .name = "genroot",
    .summary = "Make a recovery root",
    .synopsis = "--out FILE [--force]",
    .help = "Makes a recovery root. A key with a slot for it survives the loss of its other\n"
            "holders. Keep the file offline: it opens every key that is sealed to it.\n\n"
            "Options:\n"
            "  --out FILE  Where to write it, with mode 0600\n"
            "  --force     Replace FILE if it exists, unless it is a root\n\n"
            "Example:\n"
            "  keyward genroot --out /media/usb/recovery.root\n"
            "  keyward genkey --type p256 --out key.pem --for ipc,root:/media/usb/recovery.root\n",
    .required = KW_OPTION_BIT(KW_OPTION_OUT),
    .optional = KW_OPTION_BIT(KW_OPTION_FORCE),
    .run = run,
};
