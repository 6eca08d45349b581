/* What a stage trusts. It is linked with trust.S, and with either ed25519.c or p256.c. */
#pragma once

#include "image/portable/verifier.h"

extern const uint64_t kw_trust_min_version;
/* A SubjectPublicKeyInfo, which ends with the raw key. */
extern const uint8_t kw_trust_der[];
extern const kw_image_trusted_key kw_trust_key;
