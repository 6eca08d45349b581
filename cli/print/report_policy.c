#include "print/report_policy.h"

#include "print/print.h"

#include <stdio.h>
#include <string.h>

static void print_plain(const char *name)
{
    fputs(name, stdout);
}

static void print_users(kw_span users, void (*print)(const char *))
{
    char name[KW_POLICY_NAME_SIZE];

    for (const char *before = ""; kw_policy_next_user(&users, name); before = ", ") {
        fputs(before, stdout);
        print(name);
    }
}

static void print_usage(const kw_keyfile *file, void (*print)(const char *))
{
    const char *before = "";

    for (kw_operation operation = 0; operation < KW_OPERATION_COUNT; operation++) {
        if (kw_keyfile_can(file, operation)) {
            fputs(before, stdout);
            print(kw_operation_name(operation));
            before = ", ";
        }
    }
}

static const char *limit_of(const kw_holder *holder)
{
    if (strcmp(kw_holder_name(holder), KW_ROLE_KEYD) == 0)
        return NULL;
    return strcmp(holder->kind, KW_KIND_ROOT) == 0
               ? "only against those who cannot read that root"
               : "only through keyd, and not against a user who can reach the device";
}

void kw_report_print_policy(const kw_keyfile *file)
{
    if (file->policy.size == 0)
        return;
    fputs("Usage:             ", stdout);
    print_usage(file, print_plain);
    fputs("\nUsers:             ", stdout);
    print_users(file->permits.users, print_plain);
    puts(file->permits.users.size > 0 ? ", besides root and keyd's own user" : "any");
    for (size_t i = 0; i < file->slot_count; i++) {
        const kw_holder *holder = &file->slots[i].holder;

        if (limit_of(holder) != NULL)
            printf("Warning:           the %s slot enforces this %s\n", kw_holder_name(holder),
                   limit_of(holder));
    }
}

void kw_report_print_policy_json(const kw_keyfile *file)
{
    bool anyone = file->permits.users.size == 0;

    fputs("{\"usage\": [", stdout);
    print_usage(file, kw_print_json_string);
    fputs(anyone ? "], \"users\": null" : "], \"users\": [", stdout);
    print_users(file->permits.users, kw_print_json_string);
    fputs(anyone ? "}" : "]}", stdout);
}
