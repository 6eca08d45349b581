#include "print/report.h"

#include "core/keyfile/tpm_slot.h"
#include "print/print.h"
#include "print/report_policy.h"

#include <stdio.h>
#include <string.h>

typedef struct protection {
    const char *kind;
    const char *role;
    const char *protects_against;
    const char *exposed_to;
    const char *destroyed_by;
} protection;

/* Weakest first. The first row is for holders that we do not know, and so cannot vouch for. */
static const protection protections[] = {
    {"", "", "nothing that this version of Keyward can vouch for",
     "whatever can open this unknown kind of slot", "losing that holder"},
    {KW_KIND_ROOT, KW_ROLE_INPROC, "a stolen key file", "any memory leak in the application",
     "losing the inproc root file"},
    {KW_KIND_ROOT, KW_ROLE_KEYD, "a stolen key file, and a compromised application",
     "root and the kernel", "losing keyd's root file"},
    {KW_KIND_SMM, "", "root and the kernel, given locked flash and no S3 sleep",
     "firmware and physical attacks", "replacing the TPM, or firmware without the driver"},
    {KW_KIND_SMM, KW_ROLE_VOLATILE, "root and the kernel, given locked flash and no S3 sleep",
     "firmware and physical attacks", "the next reboot"},
    {KW_KIND_TPM, "", "root and the kernel", "attacks on the TPM", "clearing or replacing the TPM"},
    {KW_KIND_ROOT, KW_ROLE_RECOVERY,
     "any attack on this machine, while the recovery root is kept offline",
     "anyone who gets the recovery root", "losing the recovery root file"},
};

static const protection *protection_of(const kw_holder *holder)
{
    for (size_t i = 1; i < KW_COUNT(protections); i++) {
        if (strcmp(holder->kind, protections[i].kind) == 0 &&
            strcmp(holder->role, protections[i].role) == 0)
            return &protections[i];
    }
    return &protections[0];
}

static const kw_holder *weakest_holder(const kw_keyfile *file)
{
    const kw_holder *weakest = &file->slots[0].holder;

    for (size_t i = 1; i < file->slot_count; i++) {
        if (protection_of(&file->slots[i].holder) < protection_of(weakest))
            weakest = &file->slots[i].holder;
    }
    return weakest;
}

/* NULL unless this is a sound TPM slot that is bound to PCRs. */
static const char *pcrs_of(const kw_keyfile *file, const kw_slot *slot, kw_tpm_slot *storage)
{
    bool bound = kw_tpm_slot_is(slot) && kw_tpm_slot_read(file, slot, storage) == KW_OK &&
                 storage->pcrs[0] != '\0';

    return bound ? storage->pcrs : NULL;
}

static const char *destroyed_by(const kw_keyfile *file, const kw_slot *slot)
{
    kw_tpm_slot storage;

    if (pcrs_of(file, slot, &storage) != NULL)
        return "clearing or replacing the TPM, or a lasting change of its PCRs, as by a firmware "
               "update";
    return protection_of(&slot->holder)->destroyed_by;
}

static void print_destruction(const kw_keyfile *file)
{
    fputs("Destroyed by:      losing this file, or ", stdout);
    if (file->slot_count == 1) {
        printf("%s\n", destroyed_by(file, &file->slots[0]));
        return;
    }
    puts("all of these together:");
    for (size_t i = 0; i < file->slot_count; i++) {
        const kw_holder *holder = &file->slots[i].holder;
        char id[sizeof("01234567")];

        printf("                   - %s (%s)\n", destroyed_by(file, &file->slots[i]),
               kw_span_hex(kw_holder_id(holder), id, sizeof(id)));
    }
}

kw_status kw_report_print(const kw_keyfile *file)
{
    char fingerprint[KW_FINGERPRINT_SIZE];
    char type[KW_KEY_SPEC_NAME_SIZE];
    char text[KW_HOLDER_TEXT_SIZE];
    const kw_holder *weakest = weakest_holder(file);

    kw_status status = kw_keyfile_fingerprint(file, fingerprint);
    if (status != KW_OK)
        return status;
    printf("Type:              %s\n", kw_key_spec_name(&file->spec, type));
    printf("Fingerprint:       %s\n", fingerprint);
    for (size_t i = 0; i < file->slot_count; i++) {
        kw_tpm_slot storage;
        const char *pcrs = pcrs_of(file, &file->slots[i], &storage);

        printf("%-18s %s%s%s\n", i == 0 ? "Slots:" : "",
               kw_holder_text(&file->slots[i].holder, text),
               pcrs != NULL ? ", bound to the PCRs " : "", pcrs != NULL ? pcrs : "");
    }
    kw_report_print_policy(file);
    printf("Weakest slot:      %s\n", kw_holder_name(weakest));
    printf("Protects against:  %s\n", protection_of(weakest)->protects_against);
    printf("Still exposed to:  %s\n", protection_of(weakest)->exposed_to);
    print_destruction(file);
    return KW_OK;
}

static void print_member(const char *before, const char *name, const char *value)
{
    printf("%s\"%s\": ", before, name);
    kw_print_json_string(value);
}

static void print_slot_json(const kw_keyfile *file, const kw_slot *slot)
{
    const kw_holder *holder = &slot->holder;
    kw_tpm_slot storage;
    const protection *row = protection_of(holder);
    const char *next = ",\n      ";
    char id[2 * KW_HOLDER_ID_LIMIT + 1];

    print_member("    {\n      ", "kind", holder->kind);
    print_member(next, "role", holder->role[0] != '\0' ? holder->role : NULL);
    print_member(next, "holder", kw_span_hex(kw_holder_id(holder), id, sizeof(id)));
    print_member(next, "protects_against", row->protects_against);
    print_member(next, "exposed_to", row->exposed_to);
    print_member(next, "destroyed_by", destroyed_by(file, slot));
    if (kw_tpm_slot_is(slot))
        print_member(next, "pcrs", pcrs_of(file, slot, &storage));
    fputs("\n    }", stdout);
}

kw_status kw_report_print_json(const kw_keyfile *file)
{
    char fingerprint[KW_FINGERPRINT_SIZE];
    char type[KW_KEY_SPEC_NAME_SIZE];
    char id[2 * KW_HOLDER_ID_LIMIT + 1];

    kw_status status = kw_keyfile_fingerprint(file, fingerprint);
    if (status != KW_OK)
        return status;
    printf("{\n  \"version\": %d", KW_KEYFILE_VERSION);
    print_member(",\n  ", "type", kw_key_spec_name(&file->spec, type));
    print_member(",\n  ", "fingerprint", fingerprint);
    print_member(",\n  ", "weakest_holder",
                 kw_span_hex(kw_holder_id(weakest_holder(file)), id, sizeof(id)));
    fputs(",\n  \"policy\": ", stdout);
    kw_report_print_policy_json(file);
    fputs(",\n  \"slots\": [", stdout);
    for (size_t i = 0; i < file->slot_count; i++) {
        puts(i == 0 ? "" : ",");
        print_slot_json(file, &file->slots[i]);
    }
    puts("\n  ]\n}");
    return KW_OK;
}
