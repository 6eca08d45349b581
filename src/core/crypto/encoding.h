/* Keyward's own libcrypto context, and ordinary keys within it. Thread-safe. */
#ifndef KW_CORE_CRYPTO_ENCODING_H
#define KW_CORE_CRYPTO_ENCODING_H

#include "core/base/bytes.h"

#include <openssl/evp.h>

/*
 * A context that holds the default provider alone and reads no config, so that nothing we ask of
 * libcrypto is routed back into the Keyward provider. The provider never frees it: on OpenSSL 3.0
 * that would crash any living thread that has used it. Call kw_crypto_start once before the other
 * functions.
 */
kw_status kw_crypto_start(void);
/* For a program of ours, last of all, when its other threads have ended. */
void kw_crypto_stop(void);
OSSL_LIB_CTX *kw_crypto_context(void);
OSSL_PROVIDER *kw_crypto_provider(void);

/* Public keys travel as SubjectPublicKeyInfo, private keys as PKCS#8. The caller frees `*key`. */
kw_status kw_crypto_decode_public(kw_span der, EVP_PKEY **key);
kw_status kw_crypto_encode_public(const EVP_PKEY *key, kw_buffer *der);
/* Only for a key from a slot that has opened. Any other goes through core/crypto/import.h. */
kw_status kw_crypto_decode_private(kw_span der, EVP_PKEY **key);
kw_status kw_crypto_encode_private(const EVP_PKEY *key, kw_buffer *der);

/* Decodes and validates a peer's point, as TLS encodes it, in the group of `own`. */
kw_status kw_crypto_decode_peer(const EVP_PKEY *own, kw_span point, EVP_PKEY **peer);

#endif
