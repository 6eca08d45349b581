/* The key manager's functions that generate parameters and keys. */
#pragma once

#include "provider/key.h"

void *kw_generation_new(kw_provider *provider, const kw_algorithm *algorithm, int selection,
                        const OSSL_PARAM params[]);

OSSL_FUNC_keymgmt_gen_set_template_fn kw_generation_set_template;
OSSL_FUNC_keymgmt_gen_set_params_fn kw_generation_set_params;
OSSL_FUNC_keymgmt_gen_fn kw_generation_run;
OSSL_FUNC_keymgmt_gen_cleanup_fn kw_generation_free;
