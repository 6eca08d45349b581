/* The key file: a public key, a policy and slots. docs/reference/formats.md specifies it. */
#pragma once

#include "core/crypto/key_type.h"
#include "core/keyfile/holder.h"
#include "core/keyfile/policy.h"

#define KW_KEYFILE_LABEL "KEYWARD PRIVATE KEY"
#define KW_KEYFILE_VERSION 1
#define KW_KEYFILE_SLOT_LIMIT 64
#define KW_KEYFILE_SIZE_LIMIT ((size_t)512 * 1024)
#define KW_FINGERPRINT_SIZE (sizeof("sha256:") + 64)

/* Immutable, so threads may share one. The spans point into `der`. */
typedef struct kw_keyfile {
    kw_buffer der;
    kw_span public_key; /* SubjectPublicKeyInfo */
    kw_span policy;     /* the policy's fields, in DER; empty if there are none */
    EVP_PKEY *public;   /* public_key, decoded */
    kw_policy permits;  /* policy, decoded */
    kw_key_spec spec;
    kw_slot *slots;
    size_t slot_count;
} kw_keyfile;

/* Whether DER that starts with `prefix` (KW_DER_PREFIX_SIZE bytes suffice) claims to be ours. */
bool kw_keyfile_is_der(kw_span prefix);

/* Each of these gives a new key file that owns its bytes, or sets `*file` to NULL and fails. */
kw_status kw_keyfile_from_der(kw_span der, kw_keyfile **file);
/* `contents` is DER, or text that holds a PEM block. KW_ERROR_INVALID if it is no key file at all.
 */
kw_status kw_keyfile_from_contents(kw_span contents, kw_keyfile **file);
kw_status kw_keyfile_build(kw_span public_key, kw_span policy, const kw_slot *slots,
                           size_t slot_count, kw_keyfile **file);

void kw_keyfile_free(kw_keyfile *file);

/* Whether both the key's type and its policy allow it. */
bool kw_keyfile_can(const kw_keyfile *file, kw_operation operation);

kw_status kw_keyfile_to_pem(const kw_keyfile *file, kw_buffer *text);

/* KW_ERROR_WRONG_HOLDER, with a list of the holders that the file does have, if there is none. */
kw_status kw_keyfile_find_slot(const kw_keyfile *file, const kw_holder *holder,
                               const kw_slot **slot);

/* "sha256:" and the hash of the public key, in hex. */
kw_status kw_keyfile_fingerprint(const kw_keyfile *file, char text[KW_FINGERPRINT_SIZE]);

/* Appends the bytes that a holder authenticates along with a sealed key. */
void kw_keyfile_associated_data(const kw_holder *holder, kw_span public_key, kw_span policy,
                                kw_buffer *output);

/* The SHA-256 of those bytes, followed by `more`. */
kw_status kw_keyfile_hash_associated_data(const kw_holder *holder, kw_span public_key,
                                          kw_span policy, kw_span more, uint8_t hash[32]);
