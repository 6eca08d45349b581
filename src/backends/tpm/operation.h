/* Signing, decrypting and deriving with a key in the TPM. */
#pragma once

#include "backends/tpm/key.h"

/* Runs its own task. */
kw_status kw_tpm_operate(kw_tpm *tpm, kw_tpm_key *key, const kw_request *request,
                         kw_buffer *result);
