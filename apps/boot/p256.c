#include "trust.h"

#include <bearssl.h>

#define DER_SIZE 91
#define NUMBER_SIZE 32
#define POINT_SIZE (1 + 2 * NUMBER_SIZE)
#define SIGNATURE_SIZE (2 * NUMBER_SIZE)

static bool is_in_lower_half(const uint8_t *number)
{
    size_t size = 0;
    const uint8_t *order = br_ec_p256_m31.order(BR_EC_secp256r1, &size);
    uint8_t half[NUMBER_SIZE];

    for (size_t i = 0; i < NUMBER_SIZE; i++)
        half[i] = (uint8_t)(order[i] >> 1 | (i > 0 ? order[i - 1] << 7 : 0));
    return __builtin_memcmp(number, half, NUMBER_SIZE) <= 0;
}

static bool verify([[maybe_unused]] void *state, kw_image_hash_id id, const uint8_t *top,
                   const uint8_t *signature)
{
    br_ec_public_key key = {BR_EC_secp256r1, (uint8_t *)kw_trust_der + DER_SIZE - POINT_SIZE,
                            POINT_SIZE};

    return is_in_lower_half(signature + NUMBER_SIZE) &&
           br_ecdsa_i31_vrfy_raw(&br_ec_p256_m31, top, kw_image_digest_size(id), &key, signature,
                                 SIGNATURE_SIZE) == 1;
}

const kw_image_trusted_key kw_trust_key = {
    KW_IMAGE_ECDSA, SIGNATURE_SIZE, kw_trust_der, DER_SIZE, NULL, verify,
};
