#include "trust.h"

#include <sodium/crypto_sign_ed25519.h>

#define DER_SIZE 44

static bool verify([[maybe_unused]] void *state, kw_image_hash_id id, const uint8_t *top,
                   const uint8_t *signature)
{
    const uint8_t *key = kw_trust_der + DER_SIZE - crypto_sign_ed25519_PUBLICKEYBYTES;

    return crypto_sign_ed25519_verify_detached(signature, top, kw_image_digest_size(id), key) == 0;
}

const kw_image_trusted_key kw_trust_key = {
    KW_IMAGE_ED25519, crypto_sign_ed25519_BYTES, kw_trust_der, DER_SIZE, NULL, verify,
};
