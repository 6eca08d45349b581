/*
 * Keeping Keyward's keys away from an ENGINE that a config has made the default. libcrypto hands
 * such an engine every key whose algorithm it knows by its first name, in any library context.
 */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>

/* Before an algorithm's name, makes a first name that libcrypto does not know. */
#define KW_ENGINE_PROOF "KEYWARD-KEY-"

/* Whether an engine is the default for a key type that Keyward has. */
bool kw_engine_takes_keys(void);

/*
 * A context with the algorithms of `source`, whose key managers have such first names. It is made
 * once, by the first call, and is NULL if that failed. Thread-safe.
 */
OSSL_LIB_CTX *kw_engine_proof_context(OSSL_PROVIDER *source);
