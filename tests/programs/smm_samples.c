/* Valid requests, whose mutations get past the driver's first checks. */
#include "script.h"
#include "smm_storm.h"

#include <openssl/core_names.h>
#include <openssl/pem.h>
#include <string.h>

enum {
    SAMPLE_LIMIT = 40,
    RSA_2048_SIZE = 256
};

static kw_smm_message samples[SAMPLE_LIMIT];
static size_t sample_count;
static kw_smm_message request;

/* Sends `request` and keeps it as a sample. The reply lasts until the next call. */
static const kw_smm_message *submit(kw_smm_mailslot *mailslot, kw_smm_operation operation,
                                    const void *data, size_t size)
{
    request.operation = operation;
    request.data_size = (uint32_t)size;
    memcpy(request.data, data, size);
    kw_require(sample_count < SAMPLE_LIMIT, "fewer samples");
    samples[sample_count++] = mailslot->messages[0] = request;
    kw_mailslot_ring(mailslot, 1);
    kw_mailslot_interrupt(mailslot);
    kw_require(mailslot->messages[0].status == KW_SMM_OK, "the driver to accept a valid request");
    return &mailslot->messages[0];
}

static void use_blob(const kw_smm_message *reply, bool fresh)
{
    request.fresh = fresh;
    request.blob_size = reply->blob_size;
    memcpy(request.blob, reply->blob, sizeof(request.blob));
}

/* Leaves the sealed key in `request`. */
static void import_and_seal(kw_smm_mailslot *mailslot, const kw_smm_key *key)
{
    use_blob(submit(mailslot, KW_SMM_IMPORT, key, sizeof(*key)), true);
    submit(mailslot, KW_SMM_OPEN, "", 0);
    use_blob(submit(mailslot, KW_SMM_SEAL, "", 0), false);
    submit(mailslot, KW_SMM_OPEN, "", 0);
}

static void sample_curve(kw_smm_mailslot *mailslot, kw_smm_type type)
{
    static const uint8_t digest[48] = {1, 2, 3};
    static kw_smm_message peer;

    request = (kw_smm_message){.type = type};
    peer = *submit(mailslot, KW_SMM_GENERATE, "", 0);
    import_and_seal(mailslot, &(kw_smm_key){.type = type, .curve.secret = {4, 5, 6}});
    if (type != KW_SMM_X25519)
        submit(mailslot, KW_SMM_SIGN, digest, type == KW_SMM_P256 ? 32 : 48);
    if (type != KW_SMM_ED25519)
        submit(mailslot, KW_SMM_DERIVE, peer.data, peer.data_size);
}

static void put_number(const EVP_PKEY *from, const char *name, uint8_t *field, int size)
{
    BIGNUM *number = NULL;

    kw_require(EVP_PKEY_get_bn_param(from, name, &number) == 1 &&
                   BN_bn2binpad(number, field, size) == size,
               "an RSA key");
    BN_free(number);
}

static void sample_rsa(kw_smm_mailslot *mailslot, const char *path)
{
    static const uint8_t block[RSA_2048_SIZE] = {0, 1, 2};
    kw_smm_key key = {.type = KW_SMM_RSA_KEY, .exponent = RSA_F4};
    BIO *file = BIO_new_file(path, "r");
    EVP_PKEY *from = file != NULL ? PEM_read_bio_PrivateKey(file, NULL, NULL, NULL) : NULL;

    put_number(from, OSSL_PKEY_PARAM_RSA_N, key.rsa.n, sizeof(key.rsa.n));
    put_number(from, OSSL_PKEY_PARAM_RSA_FACTOR1, key.rsa.p, sizeof(key.rsa.p));
    put_number(from, OSSL_PKEY_PARAM_RSA_FACTOR2, key.rsa.q, sizeof(key.rsa.q));
    put_number(from, OSSL_PKEY_PARAM_RSA_EXPONENT1, key.rsa.dp, sizeof(key.rsa.dp));
    put_number(from, OSSL_PKEY_PARAM_RSA_EXPONENT2, key.rsa.dq, sizeof(key.rsa.dq));
    put_number(from, OSSL_PKEY_PARAM_RSA_COEFFICIENT1, key.rsa.iq, sizeof(key.rsa.iq));
    EVP_PKEY_free(from);
    BIO_free(file);
    import_and_seal(mailslot, &key);
    submit(mailslot, KW_SMM_RSA, block, sizeof(block));
}

size_t kw_samples_make(kw_smm_mailslot *mailslot, const char *rsa_key_path,
                       const kw_smm_message **made)
{
    submit(mailslot, KW_SMM_DESCRIBE, "", 0);
    for (kw_smm_type type = KW_SMM_P256; type <= KW_SMM_X25519; type++)
        sample_curve(mailslot, type);
    sample_rsa(mailslot, rsa_key_path);
    *made = samples;
    return sample_count;
}
