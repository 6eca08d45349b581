#include "digest.h"

#include <openssl/evp.h>
#include <strings.h>

static const char *const names[KW_IMAGE_LAST_HASH + 1] = {
    [KW_IMAGE_SHA3_256] = "sha3-256", [KW_IMAGE_SHA3_384] = "sha3-384",
    [KW_IMAGE_SHA3_512] = "sha3-512", [KW_IMAGE_SHA256] = "sha256",
    [KW_IMAGE_SHA384] = "sha384",     [KW_IMAGE_SHA512] = "sha512",
};

typedef struct state {
    EVP_MD_CTX *context;
    EVP_MD *digest; /* kept, since fetching takes longer than hashing a small block */
    kw_image_hash_id id;
} state;

const char *kw_digest_name(kw_image_hash_id id)
{
    return names[id];
}

kw_image_hash_id kw_digest_named(const char *name)
{
    kw_image_hash_id id = KW_IMAGE_LAST_HASH;

    while (id > 0 && strcasecmp(names[id], name) != 0)
        id--;
    return id;
}

static bool begin(void *opaque, kw_image_hash_id id)
{
    state *self = opaque;

    if (self == NULL || self->context == NULL)
        return false;
    if (self->id != id) {
        EVP_MD_free(self->digest);
        self->digest = EVP_MD_fetch(NULL, names[id], NULL);
        self->id = id;
    }
    return self->digest != NULL && EVP_DigestInit_ex2(self->context, self->digest, NULL) == 1;
}

static bool update(void *opaque, const uint8_t *data, size_t size)
{
    return EVP_DigestUpdate(((state *)opaque)->context, data, size) == 1;
}

static bool finish(void *opaque, uint8_t *digest)
{
    return EVP_DigestFinal_ex(((state *)opaque)->context, digest, NULL) == 1;
}

kw_image_hash kw_digest_new(void)
{
    state *self = OPENSSL_zalloc(sizeof(*self));

    if (self != NULL)
        self->context = EVP_MD_CTX_new();
    return (kw_image_hash){self, begin, update, finish};
}

void kw_digest_free(const kw_image_hash *hash)
{
    state *self = hash->state;

    if (self != NULL) {
        EVP_MD_CTX_free(self->context);
        EVP_MD_free(self->digest);
    }
    OPENSSL_free(self);
}
