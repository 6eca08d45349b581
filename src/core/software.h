/* Private-key operations on an ordinary key, by OpenSSL's default provider. */
#ifndef KW_CORE_SOFTWARE_H
#define KW_CORE_SOFTWARE_H

#include "core/key_type.h"

kw_status kw_software_operate(EVP_PKEY *key, const kw_key_type *type, const kw_request *request,
                              kw_buffer *result);

#endif
