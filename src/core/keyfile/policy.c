#include "core/keyfile/policy.h"

#include "core/base/der.h"

#include <string.h>

#define SIZE_LIMIT 8192

static kw_status damaged(void)
{
    return kw_fail(KW_ERROR_DAMAGED,
                   "the key file is damaged in its policy" KW_FIX "restore it from a backup");
}

static bool find_operation(const char *name, kw_operation *operation)
{
    for (*operation = 0; *operation < KW_OPERATION_COUNT; (*operation)++) {
        if (strcmp(kw_operation_name(*operation), name) == 0)
            return true;
    }
    return false;
}

bool kw_policy_next_user(kw_span *users, char name[KW_POLICY_NAME_SIZE])
{
    return kw_der_read_name(users, name, KW_POLICY_NAME_SIZE) && name[0] != '\0';
}

static kw_status read_users(kw_span list, kw_policy *policy)
{
    char name[KW_POLICY_NAME_SIZE];

    policy->users = list;
    for (size_t count = 0; list.size > 0; count++) {
        if (count == KW_POLICY_USER_LIMIT || !kw_policy_next_user(&list, name))
            return damaged();
    }
    return KW_OK;
}

static kw_status read_usage(kw_span list, kw_policy *policy)
{
    char name[KW_POLICY_NAME_SIZE];
    kw_operation operation;

    policy->operations = 0;
    while (list.size > 0) {
        if (!kw_der_read_name(&list, name, sizeof(name)))
            return damaged();
        /* An operation that we do not know is one that we would not do anyway. */
        if (find_operation(name, &operation))
            policy->operations |= 1U << operation;
    }
    return KW_OK;
}

kw_status kw_policy_read(kw_span fields, kw_policy *policy)
{
    char previous[KW_POLICY_NAME_SIZE] = "";
    kw_status status = KW_OK;

    *policy = (kw_policy){.operations = KW_ALL_OPERATIONS};
    if (fields.size > SIZE_LIMIT)
        return kw_fail(KW_ERROR_LIMIT, "a policy has at most %d bytes", SIZE_LIMIT);
    while (status == KW_OK && fields.size > 0) {
        char name[KW_POLICY_NAME_SIZE];
        kw_span field;
        kw_span list;

        if (!kw_der_read(&fields, V_ASN1_SEQUENCE, &field) ||
            !kw_der_read_name(&field, name, sizeof(name)))
            return damaged();
        bool is_users = strcmp(name, "users") == 0;
        if (!is_users && strcmp(name, "usage") != 0)
            return kw_fail(
                KW_ERROR_UNSUPPORTED,
                "the key's policy has the field '%s', which this Keyward cannot enforce" KW_FIX
                "upgrade Keyward",
                name);
        if (strcmp(previous, name) >= 0 || !kw_der_read(&field, V_ASN1_SEQUENCE, &list) ||
            list.size == 0 || field.size != 0)
            return damaged();
        memcpy(previous, name, sizeof(previous));
        status = is_users ? read_users(list, policy) : read_usage(list, policy);
    }
    return status;
}

static void write_field(const char *name, const char *const *items, size_t count, kw_buffer *fields)
{
    kw_buffer field = {0};
    kw_buffer list = {0};

    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        kw_der_write_name(&list, items[i]);
    kw_der_write_name(&field, name);
    kw_der_write_sequence(&field, &list);
    kw_der_write_sequence(fields, &field);
}

kw_status kw_policy_write(const char *const *users, size_t user_count, const char *const *usage,
                          size_t usage_count, kw_buffer *fields)
{
    char name[KW_POLICY_NAME_SIZE];
    kw_operation operation;

    if (user_count > KW_POLICY_USER_LIMIT)
        return kw_fail(KW_ERROR_LIMIT, "a policy names at most %d users" KW_FIX "use a @group",
                       KW_POLICY_USER_LIMIT);
    for (size_t i = 0; i < user_count; i++) {
        if (!kw_span_to_name(kw_span_of_text(users[i]), name, sizeof(name)) || name[0] == '\0')
            return kw_fail(KW_ERROR_INVALID, "the user '%s' is not 1 to %d characters of ASCII",
                           users[i], KW_POLICY_NAME_SIZE - 1);
    }
    for (size_t i = 0; i < usage_count; i++) {
        if (!find_operation(usage[i], &operation))
            return kw_fail(KW_ERROR_INVALID,
                           "unknown usage '%s'" KW_FIX "choose among sign, decrypt and derive",
                           usage[i]);
    }
    write_field("usage", usage, usage_count, fields);
    write_field("users", users, user_count, fields);
    return kw_buffer_status(fields);
}

kw_status kw_policy_check_request(unsigned operations, const kw_request *request)
{
    const unsigned both = 1U << KW_SIGN | 1U << KW_DECRYPT;
    bool shapeless = request->padding == KW_PADDING_RAW ||
                     (request->padding != KW_PADDING_ABSENT && request->operation == KW_SIGN &&
                      request->digest[0] == '\0');

    if ((operations & 1U << request->operation) == 0)
        return kw_fail(KW_ERROR_DENIED, "the key's policy does not allow it to %s",
                       kw_operation_name(request->operation));
    if (shapeless && (operations & both) != both)
        return kw_fail(KW_ERROR_DENIED,
                       "the key's policy does not allow both signing and decrypting, and RSA "
                       "without padding or without a named digest can do either");
    return KW_OK;
}
