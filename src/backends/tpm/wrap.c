#include "backends/tpm/wrap.h"

#include "core/crypto/context.h"

#include <openssl/rand.h>
#include <string.h>
#include <tss2/tss2_mu.h>

#define KEY_SIZE 16
/* A name is an algorithm and a hash, and an integrity value is a size and a hash. */
#define TAGGED_HASH_SIZE (sizeof(uint16_t) + TPM2_SHA256_DIGEST_SIZE)

const TPMT_SYM_DEF_OBJECT kw_tpm_wrap_cipher = {TPM2_ALG_AES, .keyBits.aes = 8 * KEY_SIZE,
                                                .mode.aes = TPM2_ALG_CFB};

static bool hash_with_tag(uint16_t tag, const uint8_t *data, size_t size,
                          uint8_t output[TAGGED_HASH_SIZE])
{
    output[0] = (uint8_t)(tag >> 8);
    output[1] = (uint8_t)tag;
    return EVP_Q_digest(kw_crypto_context(), "SHA256", NULL, data, size, output + 2, NULL);
}

static bool encrypt_in_place(const TPM2B_DATA *key, uint8_t *data, size_t size)
{
    /* The specification fixes the IV, which is sound for a key that is used once. */
    static const uint8_t iv[KEY_SIZE];
    EVP_CIPHER *aes = EVP_CIPHER_fetch(kw_crypto_context(), "AES-128-CFB", NULL);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written = 0;
    bool done = aes != NULL && cipher != NULL &&
                EVP_EncryptInit_ex2(cipher, aes, key->buffer, iv, NULL) &&
                EVP_EncryptUpdate(cipher, data, &written, data, (int)size);

    EVP_CIPHER_CTX_free(cipher);
    EVP_CIPHER_free(aes);
    return done;
}

kw_status kw_tpm_wrap(const TPMT_PUBLIC *public, const TPM2B_SENSITIVE *sensitive, TPM2B_DATA *key,
                      TPM2B_PRIVATE *wrapped)
{
    uint8_t area[sizeof(*public)];
    size_t area_size = 0;
    /* integrity || sensitive || name, of which the name is hashed but not sent. */
    uint8_t *plain = wrapped->buffer;
    size_t end = TAGGED_HASH_SIZE;

    key->size = KEY_SIZE;
    bool done =
        Tss2_MU_TPMT_PUBLIC_Marshal(public, area, sizeof(area), &area_size) == TSS2_RC_SUCCESS &&
        Tss2_MU_TPM2B_SENSITIVE_Marshal(sensitive, plain,
                                        sizeof(wrapped->buffer) - TAGGED_HASH_SIZE,
                                        &end) == TSS2_RC_SUCCESS &&
        hash_with_tag(TPM2_ALG_SHA256, area, area_size, plain + end) &&
        hash_with_tag(TPM2_SHA256_DIGEST_SIZE, plain + TAGGED_HASH_SIZE, end, plain) &&
        RAND_priv_bytes_ex(kw_crypto_context(), key->buffer, KEY_SIZE, 0) == 1 &&
        encrypt_in_place(key, plain, end);
    wrapped->size = (uint16_t)end;
    if (done)
        return KW_OK;
    explicit_bzero(wrapped, sizeof(*wrapped));
    return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot wrap the key for the TPM");
}
