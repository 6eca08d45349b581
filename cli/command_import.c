#include "command.h"

#include "input.h"
#include "passphrase.h"
#include "path.h"
#include "report.h"
#include "slots.h"

#include <stdio.h>

static kw_status check(const kw_arguments *arguments)
{
    const char *passin = arguments->values[KW_OPTION_PASSIN];
    return passin != NULL ? kw_passphrase_check_source(passin) : KW_OK;
}

static kw_status check_output(const char *original, const kw_output *output)
{
    if (kw_path_same_file(original, output->path))
        return kw_fail(KW_ERROR_FILE,
                       "%s is the original, which import never replaces, even with --force; "
                       "choose another --out",
                       output->path);
    return kw_output_check(output);
}

static kw_status read_supported_key(const char *path, const char *passin, EVP_PKEY **key)
{
    kw_key_spec spec = {0};

    kw_status status = kw_input_read_private_key(path, passin, key);
    if (status != KW_OK)
        return status;
    status = kw_key_spec_of(*key, &spec);
    return status == KW_OK ? KW_OK : kw_fail_within(status, "%s", path);
}

static kw_status run(const kw_arguments *arguments, kw_context *context)
{
    const char *original = arguments->operand;
    const kw_output output = {
        .path = arguments->values[KW_OPTION_OUT],
        .mode = KW_MODE_SECRET,
        .replace = kw_arguments_has(arguments, KW_OPTION_FORCE),
    };
    kw_holders holders = {0};
    EVP_PKEY *key = NULL;
    kw_keyfile *file = NULL;

    /* Everything that can be refused comes before the prompt for a passphrase. */
    kw_status status = check_output(original, &output);
    if (status == KW_OK)
        status = kw_holders_open(context, &arguments->lists[KW_OPTION_FOR], &holders);
    if (status == KW_OK)
        status = read_supported_key(original, arguments->values[KW_OPTION_PASSIN], &key);
    if (status == KW_OK)
        status = kw_slots_seal(key, &holders, &file);
    if (status == KW_OK)
        status = kw_slots_prove_and_write(file, &holders, &output);
    if (status == KW_OK) {
        printf("Wrote %s.\nThe original, %s, still exists and still holds the key.\n"
               "Delete it and its copies, or take them offline, once the new file is in use.\n\n",
               output.path, original);
        status = kw_report_print(file);
    }
    kw_keyfile_free(file);
    EVP_PKEY_free(key);
    kw_holders_close(&holders);
    return status;
}

const kw_command kw_command_import = {
    .name = "import",
    .summary = "Seal an existing key",
    .synopsis = "FILE --out FILE [--for B,B] [--passin ARG] [--force]",
    .help = "Seals an ordinary private key (PKCS#8, PKCS#1 or SEC1, in PEM or DER) and proves\n"
            "that each slot works. The original is left alone, and its certificate stays valid.\n\n"
            "Options:\n"
            "  --out FILE     Where to write the key file, with mode 0600\n"
            "  --for B,B      Its holders: backends such as inproc or ipc, or root:FILE\n"
            "                 (default: the configured backend)\n"
            "  --passin ARG   The passphrase of an encrypted key: pass:TEXT, env:VARIABLE,\n"
            "                 file:PATH, fd:NUMBER or stdin (default: ask on the terminal)\n"
            "  --force        Replace the output if it exists, unless it is a root or the\n"
            "                 original\n"
            "  --config FILE  Where the settings are (default: $OPENSSL_CONF)\n\n"
            "Example:\n"
            "  keyward import old-key.pem --out key.pem --for ipc\n",
    .operand = "FILE",
    .required = KW_OPTION_BIT(KW_OPTION_OUT),
    .optional = KW_OPTION_BIT(KW_OPTION_FOR) | KW_OPTION_BIT(KW_OPTION_PASSIN) |
                KW_OPTION_BIT(KW_OPTION_FORCE),
    .check = check,
    .run = run,
};
