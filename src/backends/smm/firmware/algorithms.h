/*
 * What the driver can do with each type of key, on BearSSL and libsodium. A signature is verified
 * before it is released: one wrong signature, from a flipped bit, can give the whole key away.
 */
#ifndef KW_SMM_ALGORITHMS_H
#define KW_SMM_ALGORITHMS_H

#include "handler.h"

/* Replaces the message's data with the result. After a failure the data must not be released. */
typedef kw_smm_status kw_algorithm_step(const kw_smm_key *key, kw_smm_message *message);

typedef struct kw_algorithm {
    size_t secret_size; /* 0 if we do not generate such keys */
    size_t point_size;
    /* Validates a new key, and computes its point. */
    kw_smm_status (*accept)(kw_smm_key *key);
    /* NULL where the type has no such operation. */
    kw_algorithm_step *sign;
    kw_algorithm_step *derive;
    kw_algorithm_step *rsa;
} kw_algorithm;

/* NULL for a number that is no kw_smm_type. */
const kw_algorithm *kw_algorithm_of(uint32_t type);

#endif
