#include "key.h"

#include "complain.h"
#include "signature.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/store.h>
#include <openssl/ui.h>
#include <openssl/x509.h>
#include <string.h>
#include <unistd.h>

static EVP_PKEY *key_in(const OSSL_STORE_INFO *item, bool private)
{
    int type = OSSL_STORE_INFO_get_type(item);

    if (private)
        return type == OSSL_STORE_INFO_PKEY ? OSSL_STORE_INFO_get1_PKEY(item) : NULL;
    if (type == OSSL_STORE_INFO_CERT)
        return X509_get_pubkey(OSSL_STORE_INFO_get0_CERT(item));
    return type == OSSL_STORE_INFO_PUBKEY ? OSSL_STORE_INFO_get1_PUBKEY(item) : NULL;
}

/* The first, or NULL. */
static EVP_PKEY *find(const char *name, bool private)
{
    const UI_METHOD *prompt = private ? UI_get_default_method() : NULL;
    OSSL_STORE_CTX *store = OSSL_STORE_open(name, prompt, NULL, NULL, NULL);
    EVP_PKEY *key = NULL;

    /* An item that cannot be decoded is skipped, but an unreadable file would fail for ever. */
    for (int failures = 0;
         store != NULL && key == NULL && failures < 16 && !OSSL_STORE_eof(store);) {
        OSSL_STORE_INFO *item = OSSL_STORE_load(store);

        failures += item == NULL;
        key = item != NULL ? key_in(item, private) : NULL;
        OSSL_STORE_INFO_free(item);
    }
    OSSL_STORE_close(store);
    if (key != NULL)
        ERR_clear_error();
    return key;
}

static bool is_readable(const char *name)
{
    return strchr(name, ':') != NULL || access(name, R_OK) == 0 ||
           kw_complain("cannot read %s: %m", name);
}

/* One key must have one hash, however its file spells it. */
static bool normalize(EVP_PKEY *key)
{
    return !EVP_PKEY_is_a(key, "EC") ||
           (EVP_PKEY_set_utf8_string_param(key, OSSL_PKEY_PARAM_EC_ENCODING,
                                           OSSL_PKEY_EC_ENCODING_GROUP) == 1 &&
            EVP_PKEY_set_utf8_string_param(key, OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT,
                                           OSSL_PKEY_EC_POINT_CONVERSION_FORMAT_UNCOMPRESSED) == 1);
}

static EVP_PKEY *copy_public(const EVP_PKEY *key)
{
    uint8_t *der = NULL;
    int size = i2d_PUBKEY(key, &der);
    const uint8_t *cursor = der;
    EVP_PKEY *copy = size > 0 ? d2i_PUBKEY(NULL, &cursor, size) : NULL;

    OPENSSL_free(der);
    return copy;
}

/* Takes `public`, which may be NULL. */
static bool trust(kw_image_key *key, EVP_PKEY *public, const char *name)
{
    uint8_t *der = NULL;

    key->public.state = public;
    if (public != NULL && kw_signature_scheme(public) == 0)
        return kw_complain("%s is a %d-bit %s key; images need Ed25519, P-256, P-384, P-521, or "
                           "plain RSA of 2048 to 16384 bits",
                           name, EVP_PKEY_get_bits(public), EVP_PKEY_get0_type_name(public));
    int size = public != NULL && normalize(public) ? i2d_PUBKEY(public, &der) : 0;
    if (size <= 0)
        return kw_complain_crypto("cannot encode the public key of %s", name);
    key->public = (kw_image_trusted_key){
        .scheme = kw_signature_scheme(public),
        .signature_size = kw_signature_size(public),
        .der = der,
        .der_size = (size_t)size,
        .state = public,
        .verify = kw_signature_check,
    };
    return true;
}

bool kw_image_key_load_private(kw_image_key *key, const char *name)
{
    if (!is_readable(name))
        return false;
    key->private = find(name, true);
    if (key->private == NULL)
        return kw_complain_crypto("cannot load a private key from %s; a Keyward key needs "
                                  "OPENSSL_CONF to name Keyward's config",
                                  name);
    return trust(key, copy_public(key->private), name);
}

bool kw_image_key_load_public(kw_image_key *key, const char *name)
{
    if (!is_readable(name))
        return false;
    EVP_PKEY *public = find(name, false);
    if (public == NULL)
        return kw_complain("%s holds no public key or certificate; get one from a private key with "
                           "`openssl pkey -in KEY -pubout`",
                           name);
    return trust(key, public, name);
}

void kw_image_key_free(const kw_image_key *key)
{
    EVP_PKEY_free(key->private);
    EVP_PKEY_free(key->public.state);
    OPENSSL_free((void *)key->public.der);
}
