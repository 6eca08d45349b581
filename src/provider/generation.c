#include "provider/generation.h"

#include "core/crypto/context.h"

#include <openssl/core_names.h>
#include <stdlib.h>

#define USUAL_RSA_BITS 2048

typedef struct generation {
    kw_provider *provider;
    const kw_algorithm *algorithm;
    bool wants_key; /* rather than parameters alone */
    /* The default provider's context. It judges each parameter, and never makes a key. */
    EVP_PKEY_CTX *shadow;
    kw_provider_key *template;
    kw_key_spec numbers;
} generation;

void kw_generation_free(void *genctx)
{
    generation *self = genctx;

    if (self == NULL)
        return;
    EVP_PKEY_CTX_free(self->shadow);
    kw_provider_key_release(self->template);
    free(self);
}

void *kw_generation_new(kw_provider *provider, const kw_algorithm *algorithm, int selection,
                        const OSSL_PARAM params[])
{
    generation *self = malloc(sizeof(*self));

    if (self == NULL)
        return NULL;
    *self = (generation){
        .provider = provider,
        .algorithm = algorithm,
        .wants_key = (selection & OSSL_KEYMGMT_SELECT_KEYPAIR) != 0,
        .shadow = kw_crypto_key_maker(algorithm->name),
        .numbers = {.bits = USUAL_RSA_BITS},
    };
    int (*start)(EVP_PKEY_CTX *) = self->wants_key && !self->algorithm->has_group
                                       ? EVP_PKEY_keygen_init
                                       : EVP_PKEY_paramgen_init;
    if (self->shadow == NULL || start(self->shadow) != 1 ||
        !kw_generation_set_params(self, params)) {
        kw_generation_free(self);
        return NULL;
    }
    return self;
}

int kw_generation_set_template(void *genctx, void *templ)
{
    generation *self = genctx;

    kw_provider_key_release(self->template);
    self->template = kw_provider_key_share(templ);
    return 1;
}

static kw_status note_number(const OSSL_PARAM params[], const char *name, uint64_t *number)
{
    const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, name);

    if (param != NULL && (!OSSL_PARAM_get_uint64(param, number) || *number == 0))
        return kw_fail(KW_ERROR_UNSUPPORTED, "the parameter '%s' must be from 1 to 2^64 - 1", name);
    return KW_OK;
}

int kw_generation_set_params(void *genctx, const OSSL_PARAM params[])
{
    generation *self = genctx;

    if (params == NULL)
        return 1;
    if (self->wants_key && (OSSL_PARAM_locate_const(params, "seed") != NULL ||
                            OSSL_PARAM_locate_const(params, "dhkem-ikm") != NULL))
        return kw_provider_result(
            self->provider,
            kw_fail(KW_ERROR_UNSUPPORTED, "a backend makes its keys at random, and takes no seed"));
    if (EVP_PKEY_CTX_set_params(self->shadow, params) != 1)
        return 0;
    kw_status status = note_number(params, OSSL_PKEY_PARAM_RSA_BITS, &self->numbers.bits);
    if (status == KW_OK)
        status = note_number(params, OSSL_PKEY_PARAM_RSA_E, &self->numbers.exponent);
    if (status == KW_OK)
        status = note_number(params, OSSL_PKEY_PARAM_RSA_PRIMES, &self->numbers.primes);
    return kw_provider_result(self->provider, status);
}

static kw_status make_parameters(const generation *self, kw_provider_key *key)
{
    if (self->template != NULL && self->template->public != NULL)
        return kw_provider_key_copy_parameters(key, self->template->public);
    if (EVP_PKEY_paramgen(self->shadow, &key->public) != 1)
        return kw_fail_crypto(KW_ERROR_INVALID, "cannot make %s parameters", key->algorithm->name);
    return KW_OK;
}

/* How a curve and its points are written is the application's choice, not the backend's. */
static kw_status copy_encoding(const EVP_PKEY *parameters, EVP_PKEY *public)
{
    static const char *const names[] = {OSSL_PKEY_PARAM_EC_ENCODING,
                                        OSSL_PKEY_PARAM_EC_POINT_CONVERSION_FORMAT};
    char value[32];

    for (size_t i = 0; i < KW_COUNT(names); i++) {
        if (EVP_PKEY_get_utf8_string_param(parameters, names[i], value, sizeof(value), NULL) == 1 &&
            EVP_PKEY_set_utf8_string_param(public, names[i], value) != 1)
            return kw_fail_crypto(KW_ERROR_INTERNAL, "cannot set the key's %s", names[i]);
    }
    return KW_OK;
}

static kw_status choose_spec(const generation *self, const kw_provider_key *key, kw_key_spec *spec)
{
    if (self->algorithm->has_group)
        return kw_key_spec_of(key->public, spec);
    *spec = self->numbers;
    return kw_key_type_find(self->algorithm->name, "", &spec->type);
}

static kw_status make_in_backend(const generation *self, kw_provider_key *key)
{
    EVP_PKEY *public = NULL;
    kw_key_spec spec;
    kw_status status = choose_spec(self, key, &spec);

    if (status == KW_OK)
        status = kw_secret_generate(&self->provider->client, &spec, &key->secret, &public);
    if (status != KW_OK)
        return status;
    if (spec.type->family == KW_FAMILY_EC)
        status = copy_encoding(key->public, public);
    EVP_PKEY_free(key->public);
    key->public = public;
    key->has_public = true;
    return status;
}

/* The one fallback to software, without which TLS would lose the groups that the backend lacks. */
static kw_status make_in_process(kw_provider_key *key)
{
    kw_provider *provider = key->provider;
    EVP_PKEY *private = NULL;

    kw_error_set("%s; keys of such groups are made in process, for key agreement alone",
                 kw_error_message());
    if (!atomic_flag_test_and_set(&provider->told_of_local_key))
        kw_client_log(&provider->client, KW_ERROR_KEY_TYPE);

    EVP_PKEY_CTX *maker = kw_provider_key_context(key);
    kw_status status = kw_client_open(&provider->client);
    if (status == KW_OK && (maker == NULL || EVP_PKEY_keygen_init(maker) != 1 ||
                            EVP_PKEY_generate(maker, &private) != 1))
        status = kw_fail_crypto(KW_ERROR_INVALID, "cannot generate the key in process");
    if (status == KW_OK)
        status = kw_secret_from_local(&provider->client, private, &key->secret);
    if (status == KW_OK)
        status = kw_provider_key_copy_public(key, private);
    EVP_PKEY_free(private);
    EVP_PKEY_CTX_free(maker);
    return status;
}

void *kw_generation_run(void *genctx, OSSL_CALLBACK *cb, void *cbarg)
{
    const generation *self = genctx;
    kw_provider_key *key = kw_provider_key_new(self->provider, self->algorithm);
    kw_status status = key != NULL ? KW_OK : kw_fail_memory();

    (void)cb;
    (void)cbarg;
    if (status == KW_OK && (self->algorithm->has_group || !self->wants_key))
        status = make_parameters(self, key);
    if (status == KW_OK && self->wants_key) {
        status = make_in_backend(self, key);
        if (status == KW_ERROR_KEY_TYPE && self->algorithm->has_group)
            status = make_in_process(key);
    }
    if (kw_provider_result(self->provider, status))
        return key;
    kw_provider_key_release(key);
    return NULL;
}
