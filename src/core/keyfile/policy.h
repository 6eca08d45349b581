/* A key's policy: who may use it, and for what. docs/reference/formats.md specifies the encoding.
 */
#pragma once

#include "core/crypto/request.h"

#define KW_POLICY_NAME_SIZE 80
#define KW_POLICY_USER_LIMIT 64
#define KW_ALL_OPERATIONS ((1U << KW_OPERATION_COUNT) - 1)

/* Borrows from the encoding. */
typedef struct kw_policy {
    kw_span users;       /* for kw_policy_next_user; empty if anyone may */
    unsigned operations; /* a bit for each kw_operation */
} kw_policy;

/* A field that we skipped could be a restriction, so an unknown one is refused by name. */
kw_status kw_policy_read(kw_span fields, kw_policy *policy);

/* Takes the first name off a copy of `users`. False at the end. */
bool kw_policy_next_user(kw_span *users, char name[KW_POLICY_NAME_SIZE]);

/* Appends the fields. An empty list restricts nothing. */
kw_status kw_policy_write(const char *const *users, size_t user_count, const char *const *usage,
                          size_t usage_count, kw_buffer *fields);

/* Also refuses the RSA requests by which one of signing and decrypting could do the other's work.
 */
kw_status kw_policy_check_request(unsigned operations, const kw_request *request);
