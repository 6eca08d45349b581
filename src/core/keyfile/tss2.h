/* The `TSS2 PRIVATE KEY` files of tpm2-openssl (draft-bottomley-tpm2-keys), for loadable keys. */
#pragma once

#include "core/keyfile/tpm_slot.h"

#define KW_TSS2_LABEL "TSS2 PRIVATE KEY"

bool kw_tss2_is_der(kw_span der);

/* Sets the parent and the two parts of the key. */
kw_status kw_tss2_read(kw_span der, kw_tpm_slot *contents);

/* Whether `emptyAuth` is true. */
bool kw_tss2_says_no_password(kw_span der);

/* Whether a wrong password for this key counts towards the TPM's lockout. */
bool kw_tss2_counts_strikes(const kw_tpm_slot *contents);

/* Appends DER for a key that has no password. */
kw_status kw_tss2_write(const kw_tpm_slot *contents, kw_buffer *der);
