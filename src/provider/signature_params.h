/* From the parameters that an application sets on a signature to the fields of a request. */
#ifndef KW_PROVIDER_SIGNATURE_PARAMS_H
#define KW_PROVIDER_SIGNATURE_PARAMS_H

#include "provider/context.h"

/* Keeps the parameters that the shadow has just taken and will not give back. */
bool kw_signature_note(kw_operation_context *self, const OSSL_PARAM params[]);

/* Completes a request that has its input. */
kw_status kw_signature_describe(const kw_operation_context *self, kw_request *request);

#endif
