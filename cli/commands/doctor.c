#include "commands/command.h"

#include "doctor/doctor.h"

#include <stdio.h>

static kw_status check(const kw_arguments *arguments)
{
    if (kw_arguments_has(arguments, KW_OPTION_CERT) && arguments->operand == NULL)
        return kw_fail(KW_ERROR_INVALID, "--cert needs a key FILE to compare it with");
    return KW_OK;
}

static void free_doctor(kw_doctor *doctor)
{
    EVP_PKEY_free(doctor->ordinary);
    kw_keyfile_free(doctor->file);
    kw_buffer_free(&doctor->contents);
    kw_holder_close(&doctor->reached);
    OSSL_LIB_CTX_free(doctor->application);
    kw_settings_free(&doctor->settings);
}

static kw_status run(const kw_arguments *arguments, kw_invocation *invocation)
{
    kw_doctor doctor = {.key_path = arguments->operand};

    kw_status status = kw_invocation_config_path(invocation, doctor.config_path);
    if (status != KW_OK)
        return status;
    kw_doctor_check_config(&doctor);
    kw_doctor_check_holder(&doctor);
    kw_doctor_check_key(&doctor);
    kw_doctor_check_certificates(&doctor, arguments->values[KW_OPTION_CERT]);
    kw_doctor_check_user(&doctor, arguments->values[KW_OPTION_USER]);

    unsigned faults = doctor.findings.faults;
    free_doctor(&doctor);
    if (faults > 0)
        return kw_fail(KW_ERROR_CONFIG, "found %u fault%s", faults, faults == 1 ? "" : "s");
    puts("\nFound no fault.");
    return KW_OK;
}

const kw_command kw_command_doctor = {
    .name = "doctor",
    .summary = "Find what keeps a key from working, or from being safe",
    .synopsis = "[FILE] [--user U] [--cert FILE]",
    .help = "Checks the config, the provider, the holder and the key in FILE, and prints each\n"
            "fault with its fix. It changes nothing, and exits 1 if there is a fault.\n\n"
            "Options:\n"
            "  --user U       The user of the application's workers, who must reach the holder\n"
            "                 and must not be able to read a root that opens the key\n"
            "  --cert FILE    A certificate that must match the key\n"
            "  --config FILE  The application's OpenSSL config (default: $OPENSSL_CONF)\n\n"
            "Example:\n"
            "  keyward doctor key.pem --user www-data --cert cert.pem\n",
    .operand = "FILE",
    .operand_is_optional = true,
    .optional = KW_OPTION_BIT(KW_OPTION_USER) | KW_OPTION_BIT(KW_OPTION_CERT),
    .check = check,
    .run = run,
};
