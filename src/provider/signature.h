/* The steps of signing that named_signature.c shares. */
#pragma once

#include "provider/context.h"

/* For keys that sign a whole message. `digest` is NULL. */
OSSL_FUNC_signature_digest_sign_init_fn kw_signature_message_init;
/* Signs a digest, or after kw_signature_message_init the message. */
OSSL_FUNC_signature_sign_fn kw_signature_sign;
kw_status kw_signature_refuse_hash(void);

/* For keys that sign a hash. */
OSSL_FUNC_signature_digest_sign_init_fn kw_signature_hash_init;
OSSL_FUNC_signature_digest_sign_update_fn kw_signature_hash_update;
OSSL_FUNC_signature_digest_sign_final_fn kw_signature_hash_final;

OSSL_FUNC_signature_get_ctx_params_fn kw_signature_get_params;
OSSL_FUNC_signature_set_ctx_params_fn kw_signature_set_params;

/* The parameters of a context, or if it is NULL or has not started, of the algorithm `name`. */
const OSSL_PARAM *kw_signature_list_params(kw_operation_context *self, const char *name,
                                           bool settable);
