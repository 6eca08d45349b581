/* Private-key operations on an ordinary key, by OpenSSL's default provider. */
#ifndef KW_BACKENDS_INPROC_OPERATION_H
#define KW_BACKENDS_INPROC_OPERATION_H

#include "core/key_type.h"

kw_status kw_inproc_operate(EVP_PKEY *key, const kw_key_type *type, const kw_request *request,
                            kw_buffer *result);

#endif
