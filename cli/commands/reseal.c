#include "commands/command.h"

#include "core/base/file.h"
#include "core/base/pem.h"
#include "core/keyfile/root.h"
#include "files/edit.h"
#include "keys/input.h"
#include "keys/proof.h"
#include "keys/slots.h"
#include "print/print.h"
#include "print/report.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

typedef struct reseal {
    kw_invocation *invocation;
    const char *root_option; /* --root, or NULL */
    kw_keyfile *file;
    kw_holders added;
    bool sealed[KW_LIST_LIMIT + 1]; /* false for an added holder whose slot already worked */
    kw_holder dropped[KW_LIST_LIMIT];
    size_t dropped_count;
    bool changed;
} reseal;

static kw_status check(const kw_arguments *arguments)
{
    if (kw_arguments_has(arguments, KW_OPTION_PCRS) && !kw_arguments_has(arguments, KW_OPTION_ADD))
        return kw_fail(KW_ERROR_INVALID, "--pcrs applies to new slots, so it needs --add");
    if (!kw_arguments_has(arguments, KW_OPTION_ADD) && !kw_arguments_has(arguments, KW_OPTION_DROP))
        return kw_fail(KW_ERROR_INVALID, "--add or --drop is required");
    return KW_OK;
}

static bool has_slot(const kw_keyfile *file, const kw_holder *holder)
{
    const kw_slot *slot;
    return kw_keyfile_find_slot(file, holder, &slot) == KW_OK;
}

static bool answers_to(const kw_holder *holder, const char *name)
{
    char id[2 * KW_HOLDER_ID_LIMIT + 1];

    kw_span_hex(kw_holder_id(holder), id, sizeof(id));
    return strcmp(name, holder->role) == 0 || strcmp(name, holder->kind) == 0 ||
           strncasecmp(name, id, strlen(name)) == 0;
}

static kw_status find_by_name(const kw_keyfile *file, const char *name, kw_holder *holder)
{
    char text[KW_HOLDER_TEXT_SIZE];
    size_t matches = 0;

    for (size_t i = 0; i < file->slot_count; i++) {
        if (answers_to(&file->slots[i].holder, name)) {
            *holder = file->slots[i].holder;
            matches++;
        }
    }
    if (matches == 1)
        return KW_OK;

    if (matches == 0)
        kw_error_set("no slot matches \"%s\". The file has", name);
    else
        kw_error_set("\"%s\" is ambiguous" KW_FIX "give a holder id. It matches", name);
    const char *separator = ": ";
    for (size_t i = 0; i < file->slot_count; i++) {
        const kw_holder *candidate = &file->slots[i].holder;
        if (matches == 0 || answers_to(candidate, name)) {
            kw_error_append("%s%s", separator, kw_holder_text(candidate, text));
            separator = ", ";
        }
    }
    return KW_ERROR_INVALID;
}

/* "ipc" and files appear nowhere in a key file, so we must ask who they are. */
static kw_status find_holder(const reseal *self, const char *name, kw_holder *holder)
{
    kw_open_holder target = {0};
    const kw_slot *slot;

    if (kw_route_of(name) != KW_ROUTE_KEYD && kw_holder_file(name) == NULL)
        return find_by_name(self->file, name, holder);

    kw_status status = kw_holder_open(self->invocation, name, &target);
    *holder = target.holder;
    kw_holder_close(&target);
    return status == KW_OK ? kw_keyfile_find_slot(self->file, holder, &slot) : status;
}

/* Names refer to the file as it was, so that `--add ipc --drop keyd` moves to a new keyd root. */
static kw_status choose_dropped(reseal *self, const kw_list *names)
{
    char text[KW_HOLDER_TEXT_SIZE];

    for (size_t i = 0; i < names->count; i++) {
        kw_holder holder = {0};
        kw_status status = find_holder(self, names->items[i], &holder);
        if (status != KW_OK)
            return status;
        if (self->added.last_is_implied &&
            kw_holder_equal(&self->added.items[self->added.count - 1].holder, &holder))
            kw_holders_drop_implied(&self->added);
        if (kw_holders_include(&self->added, &holder))
            return kw_fail(KW_ERROR_INVALID, "--add and --drop both name %s",
                           kw_holder_text(&holder, text));

        bool repeated = false;
        for (size_t j = 0; j < self->dropped_count; j++)
            repeated = repeated || kw_holder_equal(&self->dropped[j], &holder);
        if (!repeated)
            self->dropped[self->dropped_count++] = holder;
    }
    return KW_OK;
}

static kw_status choose_root(const reseal *self, const char **path)
{
    const kw_settings *settings;

    *path = self->root_option;
    if (*path != NULL)
        return KW_OK;
    kw_status status = kw_invocation_settings(self->invocation, &settings);
    if (status != KW_OK)
        return status;
    *path = kw_settings_get(settings, KW_SETTING_ROOT);
    return *path != NULL ? KW_OK : kw_fail(KW_ERROR_CONFIG, "no root is configured");
}

static kw_status unseal(const reseal *self, kw_buffer *private_key)
{
    const char *path;
    kw_root root = {0};

    kw_status status = choose_root(self, &path);
    if (status == KW_OK)
        status = kw_root_read(path, &root);
    if (status == KW_OK)
        status = kw_root_unseal(&root, self->file, private_key);
    kw_root_wipe(&root);
    if (status == KW_OK)
        return KW_OK;

    bool can_move = false;
    for (size_t i = 0; i < self->file->slot_count; i++)
        can_move = can_move || kw_kind_named(self->file->slots[i].holder.kind)->keys_can_move;
    if (!can_move)
        return kw_fail(status, "this key cannot move: it is sealed to no root, and its holders "
                               "never give it up. Make a new key for the new holder");
    return kw_fail_within(status, "adding a slot needs a root that opens this key (--root FILE)");
}

/* A holder that has a slot gets a new one only on new terms, or to repair one that does not work.
 */
static kw_status add_slots(reseal *self)
{
    kw_buffer private_key = {0};
    kw_status status = KW_OK;

    for (size_t i = 0; status == KW_OK && i < self->added.count; i++) {
        const kw_open_holder *target = &self->added.items[i];
        /* The setting `recovery` is no reason to open a key that nothing else needs opened. */
        if (i + 1 == self->added.count && self->added.last_is_implied && private_key.size == 0) {
            kw_holders_drop_implied(&self->added);
            break;
        }
        if (target->terms.pcrs.size == 0 && has_slot(self->file, &target->holder) &&
            kw_prove_slot(target, self->file) == KW_OK)
            continue;
        if (private_key.size == 0)
            status = unseal(self, &private_key);
        if (status == KW_OK)
            status = kw_slots_add(&self->file, target, kw_buffer_span(&private_key));
        self->sealed[i] = self->changed = true;
    }
    kw_buffer_free(&private_key);
    return status;
}

/* Takes the result of opening `target`, and closes it. Keeps the reason for a failure. */
static bool holder_proves(const reseal *self, kw_status status, kw_open_holder *target,
                          kw_buffer *reasons)
{
    char text[KW_HOLDER_TEXT_SIZE];
    const kw_holder half = kw_recovery_holder(&target->holder);

    if (status == KW_OK && !has_slot(self->file, &target->holder) && !has_slot(self->file, &half))
        status = kw_fail(KW_ERROR_WRONG_HOLDER, "%s would have no slot",
                         kw_holder_text(&target->holder, text));
    if (status == KW_OK)
        status = kw_prove_slot(target, self->file);
    kw_holder_close(target);
    if (status != KW_OK)
        kw_buffer_format(reasons, "\n  %s", kw_error_message());
    return status == KW_OK;
}

static bool backend_proves(const reseal *self, const char *backend, kw_buffer *reasons)
{
    kw_open_holder target = {0};

    return holder_proves(self, kw_holder_open(self->invocation, backend, &target), &target,
                         reasons);
}

static bool any_holder_proves(const reseal *self, kw_buffer *reasons)
{
    const kw_settings *settings;
    kw_open_holder target = {0};

    if (self->root_option != NULL &&
        holder_proves(self, kw_holder_open_root(self->root_option, &target), &target, reasons))
        return true;

    kw_status status = kw_invocation_settings(self->invocation, &settings);
    if (status != KW_OK)
        return holder_proves(self, status, &target, reasons);
    if (backend_proves(self, KW_BACKEND_INPROC, reasons) ||
        backend_proves(self, KW_BACKEND_IPC, reasons))
        return true;

    /* Those two have tried the roots. */
    for (size_t i = 0; i < self->file->slot_count; i++) {
        const kw_kind *kind = kw_kind_named(self->file->slots[i].holder.kind);
        if (!kind->keys_can_move && kw_backend_check_name(kind->backend) == KW_OK &&
            backend_proves(self, kind->backend, reasons))
            return true;
    }
    return false;
}

static kw_status prove_a_remaining_slot(const reseal *self)
{
    kw_buffer reasons = {0};

    bool proved = any_holder_proves(self, &reasons);
    if (!proved && reasons.size > 0)
        kw_print_warning("no holder within reach opens a slot that would remain:%.*s",
                         (int)reasons.size, (const char *)reasons.data);
    kw_buffer_free(&reasons);
    if (proved)
        return KW_OK;
    return kw_fail(KW_ERROR_UNAVAILABLE,
                   "nothing was dropped, because no remaining slot could be proved to work. Start "
                   "its holder, or name its root with --root FILE");
}

static kw_status drop_slots(reseal *self)
{
    kw_status status = KW_OK;

    for (size_t i = 0; status == KW_OK && i < self->dropped_count; i++) {
        status = kw_slots_remove(&self->file, &self->dropped[i]);
        self->changed = true;
    }
    /* Added slots are proved in any case, and they remain. A public half proves too little. */
    if (status == KW_OK && self->dropped_count > 0 && !kw_holders_can_use_keys(&self->added))
        status = prove_a_remaining_slot(self);
    return status;
}

/* Keeps the form that the file had: DER, or PEM with whatever text surrounds it. */
static kw_status render(const kw_keyfile *file, kw_span before, kw_buffer *after)
{
    kw_span block;

    if (kw_keyfile_is_der(before) || !kw_pem_find(before, KW_KEYFILE_LABEL, &block)) {
        kw_buffer_append(after, kw_buffer_span(&file->der));
        return kw_buffer_status(after);
    }
    size_t start = (size_t)(block.data - before.data);
    size_t end = start + block.size;
    kw_buffer_append(after, (kw_span){before.data, start});
    kw_status status = kw_keyfile_to_pem(file, after);
    kw_buffer_append(after, (kw_span){before.data + end, before.size - end});
    if (status == KW_OK && after->size > KW_FILE_LIMIT)
        return kw_fail(KW_ERROR_LIMIT, "the file would grow too large to be read again");
    return status == KW_OK ? kw_buffer_status(after) : status;
}

static kw_status save(const reseal *self, kw_edit *edit)
{
    kw_buffer contents = {0};

    kw_status status = render(self->file, kw_buffer_span(&edit->contents), &contents);
    if (status == KW_OK)
        status = kw_prove_contents(&self->added, kw_buffer_span(&contents));
    if (status == KW_OK)
        status = kw_edit_commit(edit, kw_buffer_span(&contents));
    kw_buffer_free(&contents);
    return status;
}

static kw_status print_outcome(const reseal *self)
{
    char text[KW_HOLDER_TEXT_SIZE];

    for (size_t i = 0; i < self->added.count; i++)
        printf("%s %s.\n", self->sealed[i] ? "Added a slot for" : "There already is a slot for",
               kw_holder_text(&self->added.items[i].holder, text));
    for (size_t i = 0; i < self->dropped_count; i++)
        printf("Dropped the slot for %s.\n", kw_holder_text(&self->dropped[i], text));
    if (self->dropped_count > 0)
        puts("Older copies of this file, such as backups, still have every slot they had.");
    putchar('\n');
    return kw_report_print(self->file);
}

/* To edit only the first would leave a dropped slot in the file. */
static kw_status check_single_key(const char *path, kw_span contents)
{
    kw_span block;

    if (!kw_pem_find(contents, KW_KEYFILE_LABEL, &block))
        return KW_OK;
    const uint8_t *end = block.data + block.size;
    if (kw_pem_find((kw_span){end, contents.size - (size_t)(end - contents.data)}, KW_KEYFILE_LABEL,
                    &block))
        return kw_fail(KW_ERROR_INVALID,
                       "%s holds several Keyward keys" KW_FIX "give each its own file", path);
    return KW_OK;
}

static kw_status run(const kw_arguments *arguments, kw_invocation *invocation)
{
    const kw_list *to_add = &arguments->lists[KW_OPTION_ADD];
    reseal self = {.invocation = invocation, .root_option = arguments->values[KW_OPTION_ROOT]};
    kw_edit edit;

    kw_status status = kw_edit_open(&edit, arguments->operand);
    if (status == KW_OK)
        status =
            kw_input_parse_keyfile(arguments->operand, kw_buffer_span(&edit.contents), &self.file);
    if (status == KW_OK)
        status = check_single_key(arguments->operand, kw_buffer_span(&edit.contents));
    if (status == KW_OK && to_add->count > 0)
        status = kw_holders_open(invocation, arguments, KW_OPTION_ADD, &self.added);
    if (status == KW_OK)
        status = choose_dropped(&self, &arguments->lists[KW_OPTION_DROP]);
    if (status == KW_OK)
        status = add_slots(&self);
    if (status == KW_OK)
        status = drop_slots(&self);
    if (status == KW_OK && self.changed)
        status = save(&self, &edit);
    kw_edit_close(&edit);
    if (status == KW_OK)
        status = print_outcome(&self);
    kw_keyfile_free(self.file);
    kw_holders_close(&self.added);
    return status;
}

const kw_command kw_command_reseal = {
    .name = "reseal",
    .summary = "Add or drop holders of a key",
    .synopsis = "FILE [--root FILE] [--add B,B] [--pcrs PCRS]\n"
                "                      [--volatile] [--no-recovery] [--drop HOLDER]",
    .help = "Adds and drops slots of a key file in place, keeping its owner, mode and links.\n"
            "It proves each new slot, and a remaining slot before it drops one.\n\n"
            "Options:\n"
            "  --add B,B      New holders: backends such as inproc or ipc, root:FILE or\n"
            "                 public:FILE. The key passes through this command's memory.\n"
            "  --pcrs PCRS    Bind a TPM slot to the present values of PCRs, such as sha256:0,7\n"
            "  --drop HOLDER  A holder id from `keyward show` or the start of one, a role or\n"
            "                 kind that only one slot has, ipc, root:FILE or public:FILE\n"
            "  --root FILE    A root that opens one of the slots (default: the configured root)\n"
            "  --volatile     Accept an SMM driver with no TPM, whose slot ends at the next boot\n"
            "  --no-recovery  Add no slot for the setting `recovery`\n"
            "  --config FILE  Where the settings are (default: $OPENSSL_CONF)\n\n"
            "Example, which moves a key from the application into keyd:\n"
            "  keyward reseal key.pem --add ipc --drop inproc\n",
    .operand = "FILE",
    .optional = KW_OPTION_BIT(KW_OPTION_ROOT) | KW_OPTION_BIT(KW_OPTION_PCRS) |
                KW_OPTION_BIT(KW_OPTION_VOLATILE) | KW_OPTION_BIT(KW_OPTION_ADD) |
                KW_OPTION_BIT(KW_OPTION_DROP) | KW_OPTION_BIT(KW_OPTION_NO_RECOVERY),
    .check = check,
    .run = run,
};
