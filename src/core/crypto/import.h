/*
 * Private keys from outside. Their numbers can be chosen to keep a processor busy for days, so each
 * is bounded before anything computes with it. Thread-safe. The caller frees `*key`.
 */
#pragma once

#include "core/base/bytes.h"

#include <openssl/x509.h>

/* These are quick. They refuse a key of an unsupported type, or with a part that is too long. */
kw_status kw_import_decode(kw_span pkcs8, EVP_PKEY **key);
kw_status kw_import_decode_info(const PKCS8_PRIV_KEY_INFO *info, EVP_PKEY **key);
/* From PKCS#1 or SEC1. KW_ERROR_DAMAGED if it is neither. */
kw_status kw_import_decode_traditional(kw_span der, EVP_PKEY **key);

/*
 * What every holder does next: refuses the key unless its parts agree, which for RSA is slow.
 * Afterwards it encodes in the form that key files store.
 */
kw_status kw_import_accept(EVP_PKEY *key);
