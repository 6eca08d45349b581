#include "core/crypto/encoding.h"

#include "core/base/der.h"
#include "core/crypto/numbers.h"

#include <limits.h>
#include <openssl/decoder.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/x509.h>
#include <string.h>

static bool read_object(kw_span *input, int nid)
{
    const ASN1_OBJECT *object = OBJ_nid2obj(nid);
    kw_span rest = *input;
    kw_span found;

    if (!kw_der_read(&rest, V_ASN1_OBJECT, &found) ||
        !kw_span_equal(found, (kw_span){OBJ_get0_data(object), OBJ_length(object)}))
        return false;
    *input = rest;
    return true;
}

/*
 * Setting up OpenSSL 3.0's decoders takes far longer than a signature, and these keys need none.
 * NULL if it is another key, or else its algorithm.
 */
static const char *read_common(kw_span der, int *curve, kw_span *point)
{
    kw_span fields;
    kw_span algorithm;
    kw_span bits;

    if (!kw_der_read(&der, V_ASN1_SEQUENCE, &fields) || der.size != 0 ||
        !kw_der_read(&fields, V_ASN1_SEQUENCE, &algorithm) ||
        !kw_der_read(&fields, V_ASN1_BIT_STRING, &bits) || fields.size != 0 || bits.size < 2 ||
        bits.data[0] != 0)
        return NULL;
    *point = (kw_span){bits.data + 1, bits.size - 1};

    const char *name = NULL;
    if (read_object(&algorithm, NID_ED25519))
        name = "ED25519";
    else if (read_object(&algorithm, NID_X25519))
        name = "X25519";
    else if (read_object(&algorithm, NID_X9_62_id_ecPublicKey) &&
             read_object(&algorithm, NID_X9_62_prime256v1) &&
             point->data[0] == POINT_CONVERSION_UNCOMPRESSED)
        name = "EC";
    *curve = name != NULL && strcmp(name, "EC") == 0 ? NID_X9_62_prime256v1 : NID_undef;
    return algorithm.size == 0 ? name : NULL;
}

/* OpenSSL would compute on a curve that is spelt out, for as long as its author liked. */
static bool names_its_algorithm(kw_span der)
{
    kw_span fields;
    kw_span algorithm;

    if (!kw_der_read(&der, V_ASN1_SEQUENCE, &fields) ||
        !kw_der_read(&fields, V_ASN1_SEQUENCE, &algorithm))
        return false;
    /* What must come next is the curve's name, or for any other key the algorithm's. */
    read_object(&algorithm, NID_X9_62_id_ecPublicKey);
    return kw_der_read(&algorithm, V_ASN1_OBJECT, &fields);
}

/* d2i_PUBKEY_ex would make a key for the engine. The decoders are slower, and ask no engine. */
static EVP_PKEY *decode_without_engine(const uint8_t **cursor, size_t size)
{
    EVP_PKEY *key = NULL;
    OSSL_DECODER_CTX *decoder = OSSL_DECODER_CTX_new_for_pkey(
        &key, "DER", "SubjectPublicKeyInfo", NULL, EVP_PKEY_PUBLIC_KEY, kw_crypto_context(), NULL);

    if (decoder != NULL)
        OSSL_DECODER_from_data(decoder, cursor, &size);
    OSSL_DECODER_CTX_free(decoder);
    return key;
}

kw_status kw_crypto_decode_public(kw_span der, EVP_PKEY **key)
{
    const uint8_t *cursor = der.data;
    int curve = NID_undef;
    kw_span point = {0};
    const char *algorithm = read_common(der, &curve, &point);

    *key = NULL;
    if (algorithm != NULL && kw_numbers_to_point_key(algorithm, curve, point, key) == KW_OK)
        return KW_OK;
    if (!names_its_algorithm(der))
        return kw_fail(KW_ERROR_INVALID,
                       "the public key is invalid: it names no curve or algorithm");
    if (algorithm == NULL)
        *key = kw_crypto_avoid_engines()
                   ? decode_without_engine(&cursor, der.size)
                   : d2i_PUBKEY_ex(NULL, &cursor, (long)der.size, kw_crypto_context(), NULL);
    if (*key != NULL && cursor == der.data + der.size)
        return KW_OK;
    EVP_PKEY_free(*key);
    *key = NULL;
    if (ERR_GET_REASON(ERR_peek_last_error()) == ERR_R_MALLOC_FAILURE)
        return kw_fail_memory();
    return kw_fail(KW_ERROR_INVALID, "the public key is invalid, or of a type that OpenSSL lacks");
}

/* Moves the output of an i2d function into a buffer. */
static kw_status take_encoding(uint8_t *bytes, int size, kw_buffer *der)
{
    if (size <= 0)
        return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot encode the key");
    kw_buffer_append(der, (kw_span){bytes, (size_t)size});
    OPENSSL_clear_free(bytes, (size_t)size);
    return kw_buffer_status(der);
}

kw_status kw_crypto_encode_public(const EVP_PKEY *key, kw_buffer *der)
{
    uint8_t *bytes = NULL;
    int size = i2d_PUBKEY(key, &bytes);

    return take_encoding(bytes, size, der);
}

kw_status kw_crypto_decode_private(kw_span der, EVP_PKEY **key)
{
    const uint8_t *cursor = der.data;
    PKCS8_PRIV_KEY_INFO *info = NULL;
    unsigned long watch = kw_error_watch_memory();

    kw_crypto_avoid_engines();
    if (der.size > 0 && der.size <= INT_MAX)
        info = d2i_PKCS8_PRIV_KEY_INFO(NULL, &cursor, (long)der.size);
    *key = info != NULL ? EVP_PKCS82PKEY_ex(info, kw_crypto_context(), NULL) : NULL;
    PKCS8_PRIV_KEY_INFO_free(info);
    if (*key == NULL && kw_error_lacked_memory(watch))
        return kw_fail_memory();
    if (*key == NULL)
        return kw_fail(KW_ERROR_INVALID, "the private key is not valid PKCS#8");
    return KW_OK;
}

kw_status kw_crypto_encode_private(const EVP_PKEY *key, kw_buffer *der)
{
    PKCS8_PRIV_KEY_INFO *info = EVP_PKEY2PKCS8(key);
    uint8_t *bytes = NULL;
    int size = info != NULL ? i2d_PKCS8_PRIV_KEY_INFO(info, &bytes) : 0;

    PKCS8_PRIV_KEY_INFO_free(info);
    return take_encoding(bytes, size, der);
}
