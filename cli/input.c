#include "input.h"

#include "core/crypto.h"
#include "core/pem.h"
#include "core/root.h"
#include "core/tss2.h"
#include "passphrase.h"

#include <openssl/decoder.h>
#include <openssl/err.h>
#include <openssl/pkcs12.h>
#include <openssl/x509.h>
#include <string.h>

#define KEYWARD_KEY "already a Keyward key; `keyward reseal` changes who holds it"
#define CERTIFICATE "a certificate, which holds no private key"
#define PUBLIC_KEY "a public key, not a private key"

static const char *const private_key_labels[] = {
    "PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "DSA PRIVATE KEY",
};

static const struct {
    const char *label;
    const char *description;
} other_labels[] = {
    {KW_KEYFILE_LABEL, KEYWARD_KEY},
    {KW_ROOT_LABEL, "a Keyward root, not a key"},
    {KW_TSS2_LABEL, "a TPM key of tpm2-openssl's, which `keyward import` can take"},
    {"OPENSSH PRIVATE KEY", "an OpenSSH key, which OpenSSL cannot read"},
    {"CERTIFICATE", CERTIFICATE},
    {"CERTIFICATE REQUEST", "a certificate request, which holds no private key"},
    {"PUBLIC KEY", PUBLIC_KEY},
    {"RSA PUBLIC KEY", PUBLIC_KEY},
};

bool kw_input_is_root(kw_span contents)
{
    kw_span block;
    return kw_pem_find(contents, KW_ROOT_LABEL, &block);
}

/* The first one, which is also the one that an application would load from this file. */
static bool find_private_key_block(kw_span contents, kw_span *first)
{
    bool found = false;

    for (size_t i = 0; i < KW_COUNT(private_key_labels); i++) {
        kw_span block;
        if (kw_pem_find(contents, private_key_labels[i], &block) &&
            (!found || block.data < first->data)) {
            *first = block;
            found = true;
        }
    }
    return found;
}

static bool parses_as(const ASN1_ITEM *item, kw_span der)
{
    ASN1_VALUE *value =
        ASN1_item_d2i_ex(NULL, &der.data, (long)der.size, item, kw_crypto_context(), NULL);
    bool parsed = value != NULL;

    ASN1_item_free(value, item);
    ERR_clear_error();
    return parsed;
}

/* What a file with no ordinary private key is instead, or NULL if we cannot tell. */
static const char *describe_other(kw_span contents)
{
    kw_span block;

    if (contents.size == 0)
        return "empty";
    for (size_t i = 0; i < KW_COUNT(other_labels); i++) {
        if (kw_pem_find(contents, other_labels[i].label, &block))
            return other_labels[i].description;
    }
    if (kw_keyfile_is_der(contents))
        return KEYWARD_KEY;
    if (parses_as(ASN1_ITEM_rptr(X509), contents))
        return CERTIFICATE;
    if (parses_as(ASN1_ITEM_rptr(X509_PUBKEY), contents))
        return PUBLIC_KEY;
    if (parses_as(ASN1_ITEM_rptr(PKCS12), contents))
        return "a PKCS#12 bundle; pipe `openssl pkcs12 -nocerts -noenc -in FILE` into "
               "`keyward import /dev/stdin`";
    return NULL;
}

kw_status kw_input_parse_keyfile(const char *path, kw_span contents, kw_keyfile **file)
{
    kw_span block;

    kw_status status = kw_keyfile_from_contents(contents, file);
    if (status == KW_OK)
        return KW_OK;
    if (kw_keyfile_is_der(contents) || kw_pem_find(contents, KW_KEYFILE_LABEL, &block))
        return kw_fail_within(status, "%s", path);

    const char *description = find_private_key_block(contents, &block)
                                  ? "an ordinary private key, which `keyward import` can seal"
                                  : describe_other(contents);
    if (description == NULL)
        return kw_fail(status, "%s is not a Keyward key file", path);
    return kw_fail(status, "%s is not a Keyward key file: it is %s", path, description);
}

typedef struct passphrase_request {
    const char *path;
    const char *source;
    kw_buffer passphrase;
    bool asked;
    kw_status status;
} passphrase_request;

/* libcrypto may call this several times, and a pipe or a person answers only once. */
static int supply_passphrase(char *buffer, int capacity, int writing, void *argument)
{
    passphrase_request *request = argument;
    const kw_buffer *passphrase = &request->passphrase;

    (void)writing;
    if (!request->asked)
        request->status = kw_passphrase_read(request->source, request->path, &request->passphrase);
    request->asked = true;
    if (request->status != KW_OK || passphrase->size > (size_t)capacity)
        return -1;
    if (passphrase->size > 0)
        memcpy(buffer, passphrase->data, passphrase->size);
    return (int)passphrase->size;
}

static kw_status decode(const char *form, kw_span encoded, passphrase_request *request,
                        EVP_PKEY **key)
{
    OSSL_DECODER_CTX *decoder = OSSL_DECODER_CTX_new_for_pkey(
        key, form, NULL, NULL, OSSL_KEYMGMT_SELECT_PRIVATE_KEY, kw_crypto_context(), NULL);
    bool decoded = decoder != NULL &&
                   OSSL_DECODER_CTX_set_pem_password_cb(decoder, supply_passphrase, request) &&
                   OSSL_DECODER_from_data(decoder, &encoded.data, &encoded.size);

    OSSL_DECODER_CTX_free(decoder);
    ERR_clear_error();
    if (decoded)
        return KW_OK;
    if (request->status != KW_OK)
        return request->status;
    if (request->asked)
        return kw_fail(KW_ERROR_INVALID,
                       "cannot decrypt %s: the passphrase is wrong (or the file is damaged, or its "
                       "cipher is obsolete)",
                       request->path);
    return kw_fail(KW_ERROR_INVALID,
                   "%s is damaged, or is not a private key in PEM or DER (PKCS#8, PKCS#1 or SEC1)",
                   request->path);
}

static kw_status parse_private_key(kw_span contents, passphrase_request *request, EVP_PKEY **key)
{
    kw_span block;

    if (find_private_key_block(contents, &block))
        return decode("PEM", block, request, key);

    const char *description = describe_other(contents);
    if (description != NULL)
        return kw_fail(KW_ERROR_INVALID, "%s is %s", request->path, description);
    return decode("DER", contents, request, key);
}

kw_status kw_input_parse_private_key(const char *path, kw_span contents, const char *passin,
                                     EVP_PKEY **key)
{
    passphrase_request request = {.path = path, .source = passin};

    *key = NULL;
    kw_status status = parse_private_key(contents, &request, key);
    kw_buffer_free(&request.passphrase);
    return status;
}

kw_status kw_input_find_tss2(kw_span contents, kw_buffer *der)
{
    kw_span block;

    if (kw_pem_find(contents, KW_TSS2_LABEL, &block))
        return kw_pem_decode(block, KW_TSS2_LABEL, der);
    if (kw_tss2_is_der(contents))
        kw_buffer_append(der, contents);
    return kw_buffer_status(der);
}
