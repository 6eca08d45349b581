/* From the parameters that an application sets on a signature to the fields of a request. */
#pragma once

#include "provider/context.h"

/* Keeps the parameters that the shadow has just taken and will not give back. */
bool kw_signature_note(kw_operation_context *self, const OSSL_PARAM params[]);

/* Completes a request that has its input. */
kw_status kw_signature_describe(const kw_operation_context *self, kw_request *request);
