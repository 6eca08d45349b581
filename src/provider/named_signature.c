/*
 * Signatures that a program fetches by name before it shows the key, as OpenSSL 3.4 allows.
 *
 * Whichever provider wins that fetch must serve every key. So these pass an ordinary key, and all
 * verifying, on to the default provider in this process, and send only Keyward's keys to the
 * backend. They win where the property query prefers KW_DISPATCH_PROPERTY.
 */
#include "provider/signature.h"

#include "core/crypto/context.h"

#include <stdlib.h>

#if OPENSSL_VERSION_PREREQ(3, 4)

typedef struct method {
    const char *name;
    const char *digest;   /* NULL if the key signs the whole message */
    const char *instance; /* of Ed25519, if the name implies one */
} method;

/* How far a sealed key's message has got. */
typedef enum progress {
    EMPTY,
    BEGUN,
    ENDED
} progress;

typedef struct named {
    const method *method;
    kw_operation_context *inner;
    bool sealed;       /* signs in the backend; otherwise the shadow does all the work */
    bool takes_hash;   /* the input is hashed already */
    kw_buffer pending; /* the message so far, for a sealed key that signs it whole */
    progress message;
} named;

typedef int init_fn(EVP_PKEY_CTX *, EVP_SIGNATURE *, const OSSL_PARAM[]);

static void free_context(void *context)
{
    named *self = context;

    kw_operation_context_free(self->inner);
    kw_buffer_free(&self->pending);
    free(self);
}

/* Takes `inner`. */
static named *wrap(const method *chosen, kw_operation_context *inner)
{
    named *self = inner != NULL ? malloc(sizeof(*self)) : NULL;

    if (self != NULL)
        *self = (named){.method = chosen, .inner = inner};
    else
        kw_operation_context_free(inner);
    return self;
}

static void *duplicate(void *context)
{
    const named *self = context;
    named *copy = wrap(self->method, kw_operation_context_duplicate(self->inner));

    if (copy == NULL)
        return NULL;
    copy->sealed = self->sealed;
    copy->takes_hash = self->takes_hash;
    copy->message = self->message;
    kw_buffer_append(&copy->pending, kw_buffer_span(&self->pending));
    if (!copy->pending.failed && !self->pending.failed)
        return copy;
    free_context(copy);
    return NULL;
}

/* Notes who will do the work. Without a key, OpenSSL is starting the same context again. */
static bool prepare(named *self, const kw_provider_key *key, bool signs)
{
    const kw_provider_key *chosen = key != NULL ? key : self->inner->key;

    kw_buffer_free(&self->pending);
    self->takes_hash = false;
    self->message = EMPTY;
    self->sealed = signs && chosen != NULL && chosen->secret != NULL &&
                   kw_secret_ordinary(chosen->secret) == NULL;
    return self->sealed;
}

static EVP_PKEY *software_key(const kw_provider_key *key)
{
    EVP_PKEY *ordinary = kw_secret_ordinary(key->secret);

    return ordinary != NULL ? ordinary : key->public;
}

static int start_shadow(named *self, kw_provider_key *key, init_fn *init, const OSSL_PARAM params[])
{
    kw_operation_context *inner = self->inner;

    if (!kw_operation_context_restart(inner, key))
        return 0;
    EVP_SIGNATURE *signature = EVP_SIGNATURE_fetch(kw_crypto_context(), self->method->name, NULL);
    inner->shadow = EVP_PKEY_CTX_new_from_pkey(kw_crypto_context(), software_key(inner->key), NULL);
    bool started =
        signature != NULL && inner->shadow != NULL && init(inner->shadow, signature, params) == 1;
    EVP_SIGNATURE_free(signature);
    return started;
}

static int start_sealed(named *self, kw_provider_key *key, const OSSL_PARAM params[])
{
    const method *chosen = self->method;

    if (chosen->digest != NULL)
        return kw_signature_hash_init(self->inner, chosen->digest, key, params);
    if (chosen->instance == NULL)
        return kw_signature_message_init(self->inner, NULL, key, params);

    OSSL_PARAM instance[] = {
        OSSL_PARAM_construct_utf8_string(KW_PARAM_INSTANCE, (char *)chosen->instance, 0),
        OSSL_PARAM_END,
    };
    return kw_signature_message_init(self->inner, NULL, key, instance) &&
           (params == NULL || kw_signature_set_params(self->inner, params));
}

static int sign_message_init(void *context, void *key, const OSSL_PARAM params[])
{
    return prepare(context, key, true)
               ? start_sealed(context, key, params)
               : start_shadow(context, key, EVP_PKEY_sign_message_init, params);
}

static int sign_init(void *context, void *key, const OSSL_PARAM params[])
{
    named *self = context;

    if (!prepare(self, key, true))
        return start_shadow(self, key, EVP_PKEY_sign_init_ex2, params);
    if (self->method->digest == NULL)
        return kw_provider_result(self->inner->provider, kw_signature_refuse_hash());
    self->takes_hash = true;
    /* Asking for a parameter makes the shadow, which checks the size of the hash. */
    return start_sealed(self, key, params) &&
           kw_signature_get_params(self->inner, (OSSL_PARAM[]){OSSL_PARAM_END});
}

static int verify_init(void *context, void *key, const OSSL_PARAM params[])
{
    prepare(context, key, false);
    return start_shadow(context, key, EVP_PKEY_verify_init_ex2, params);
}

static int verify_message_init(void *context, void *key, const OSSL_PARAM params[])
{
    prepare(context, key, false);
    return start_shadow(context, key, EVP_PKEY_verify_message_init, params);
}

static int recover_init(void *context, void *key, const OSSL_PARAM params[])
{
    prepare(context, key, false);
    return start_shadow(context, key, EVP_PKEY_verify_recover_init_ex2, params);
}

/* Refuses a call that comes after `latest`: it would sign a mix of two messages, or drop one. */
static bool advance(named *self, progress latest, progress next)
{
    if (self->message > latest)
        return kw_provider_result(self->inner->provider,
                                  kw_fail(KW_ERROR_INVALID,
                                          "this context has been given a message already" KW_FIX
                                          "start the operation again"));
    self->message = next;
    return true;
}

static int sign_update(void *context, const uint8_t *data, size_t size)
{
    named *self = context;

    if (!self->sealed)
        return EVP_PKEY_sign_message_update(self->inner->shadow, data, size) == 1;
    if (!advance(self, BEGUN, BEGUN))
        return 0;
    if (self->method->digest != NULL)
        return kw_signature_hash_update(self->inner, data, size);
    kw_buffer_append(&self->pending, (kw_span){data, size});
    return kw_provider_result(self->inner->provider, kw_buffer_status(&self->pending));
}

static int sign_final(void *context, uint8_t *signature, size_t *size, size_t capacity)
{
    named *self = context;

    *size = capacity;
    if (!self->sealed)
        return EVP_PKEY_sign_message_final(self->inner->shadow, signature, size) == 1;
    if (signature != NULL && !advance(self, BEGUN, ENDED))
        return 0;
    if (self->method->digest != NULL)
        return kw_signature_hash_final(self->inner, signature, size, capacity);
    return kw_provider_result(self->inner->provider, kw_buffer_status(&self->pending)) &&
           kw_signature_sign(self->inner, signature, size, capacity, self->pending.data,
                             self->pending.size);
}

static int sign(void *context, uint8_t *signature, size_t *size, size_t capacity,
                const uint8_t *input, size_t input_size)
{
    named *self = context;
    const kw_operation_context *inner = self->inner;

    *size = capacity;
    if (!self->sealed)
        return (inner->message != NULL
                    ? EVP_DigestSign(inner->message, signature, size, input, input_size)
                    : EVP_PKEY_sign(inner->shadow, signature, size, input, input_size)) == 1;
    if (signature != NULL && !advance(self, EMPTY, EMPTY))
        return 0;
    if (self->method->digest == NULL || self->takes_hash)
        return kw_signature_sign(self->inner, signature, size, capacity, input, input_size);
    return (signature == NULL || sign_update(context, input, input_size)) &&
           sign_final(context, signature, size, capacity);
}

static int verify(void *context, const uint8_t *signature, size_t size, const uint8_t *input,
                  size_t input_size)
{
    const kw_operation_context *inner = ((named *)context)->inner;

    return inner->message != NULL
               ? EVP_DigestVerify(inner->message, signature, size, input, input_size)
               : EVP_PKEY_verify(inner->shadow, signature, size, input, input_size);
}

static int verify_update(void *context, const uint8_t *data, size_t size)
{
    return EVP_PKEY_verify_message_update(((named *)context)->inner->shadow, data, size) == 1;
}

static int verify_final(void *context)
{
    return EVP_PKEY_verify_message_final(((named *)context)->inner->shadow);
}

static int recover(void *context, uint8_t *output, size_t *output_size, size_t capacity,
                   const uint8_t *signature, size_t size)
{
    *output_size = capacity;
    return EVP_PKEY_verify_recover(((named *)context)->inner->shadow, output, output_size,
                                   signature, size);
}

/* EVP_DigestSign and EVP_DigestVerify fetch an ordinary key's algorithm by the same name. */
static int start_digest(named *self, const char *digest, kw_provider_key *key, bool signs,
                        const OSSL_PARAM params[])
{
    kw_operation_context *inner = self->inner;

    if (prepare(self, key, signs))
        return kw_signature_message_init(inner, digest, key, params);
    if (key != NULL || inner->message == NULL) {
        if (!kw_operation_context_restart(inner, key))
            return 0;
        inner->message = EVP_MD_CTX_new();
        key = inner->key;
    }
    if (inner->message == NULL)
        return 0;
    int started = (signs ? EVP_DigestSignInit_ex : EVP_DigestVerifyInit_ex)(
        inner->message, NULL, digest, kw_crypto_context(), NULL,
        key != NULL ? software_key(key) : NULL, params);
    inner->shadow = EVP_MD_CTX_get_pkey_ctx(inner->message);
    return started == 1;
}

static int digest_sign_init(void *context, const char *digest, void *key, const OSSL_PARAM params[])
{
    return start_digest(context, digest, key, true, params);
}

static int digest_verify_init(void *context, const char *digest, void *key,
                              const OSSL_PARAM params[])
{
    return start_digest(context, digest, key, false, params);
}

static int get_params(void *context, OSSL_PARAM params[])
{
    return kw_signature_get_params(((named *)context)->inner, params);
}

static int set_params(void *context, const OSSL_PARAM params[])
{
    const named *self = context;

    return (self->sealed ? kw_signature_set_params : kw_operation_context_set_params)(self->inner,
                                                                                      params);
}

/* ROW(identifier, name, key algorithm, digest, instance). OpenSSL's own rows bring the aliases. */
#define HASHED(ROW, bits)                                                                          \
    ROW(rsa_sha##bits, "RSA-SHA2-" #bits, "RSA", "SHA2-" #bits, NULL)                              \
    ROW(ecdsa_sha##bits, "ECDSA-SHA2-" #bits, "EC", "SHA2-" #bits, NULL)
#define METHODS(ROW)                                                                               \
    ROW(ed25519, "ED25519", "ED25519", NULL, NULL)                                                 \
    ROW(ed25519ph, "ED25519ph", "ED25519", NULL, "Ed25519ph")                                      \
    ROW(ed25519ctx, "ED25519ctx", "ED25519", NULL, "Ed25519ctx")                                   \
    HASHED(ROW, 224)                                                                               \
    HASHED(ROW, 256)                                                                               \
    HASHED(ROW, 384)                                                                               \
    HASHED(ROW, 512)

#define METHOD(id, name, algorithm, digest, instance)                                              \
    static void *id##_new(void *provider, [[maybe_unused]] const char *properties)                 \
    {                                                                                              \
        static const method own = {name, digest, instance};                                        \
        return wrap(&own, kw_operation_context_new(provider));                                     \
    }                                                                                              \
    static const char **id##_key_types(void)                                                       \
    {                                                                                              \
        static const char *types[] = {algorithm, NULL};                                            \
        return types;                                                                              \
    }                                                                                              \
    static const OSSL_PARAM *id##_gettable(void *context, [[maybe_unused]] void *provider)         \
    {                                                                                              \
        return kw_signature_list_params(context ? ((named *)context)->inner : NULL, name, false);  \
    }                                                                                              \
    static const OSSL_PARAM *id##_settable(void *context, [[maybe_unused]] void *provider)         \
    {                                                                                              \
        return kw_signature_list_params(context ? ((named *)context)->inner : NULL, name, true);   \
    }                                                                                              \
    static const OSSL_DISPATCH id##_functions[] = {                                                \
        KW_DISPATCH(SIGNATURE_NEWCTX, signature_newctx, id##_new),                                 \
        KW_DISPATCH(SIGNATURE_FREECTX, signature_freectx, free_context),                           \
        KW_DISPATCH(SIGNATURE_DUPCTX, signature_dupctx, duplicate),                                \
        KW_DISPATCH(SIGNATURE_QUERY_KEY_TYPES, signature_query_key_types, id##_key_types),         \
        KW_DISPATCH(SIGNATURE_GET_CTX_PARAMS, signature_get_ctx_params, get_params),               \
        KW_DISPATCH(SIGNATURE_GETTABLE_CTX_PARAMS, signature_gettable_ctx_params, id##_gettable),  \
        KW_DISPATCH(SIGNATURE_SET_CTX_PARAMS, signature_set_ctx_params, set_params),               \
        KW_DISPATCH(SIGNATURE_SETTABLE_CTX_PARAMS, signature_settable_ctx_params, id##_settable),  \
        KW_DISPATCH(SIGNATURE_SIGN_INIT, signature_sign_init, sign_init),                          \
        KW_DISPATCH(SIGNATURE_SIGN_MESSAGE_INIT, signature_sign_message_init, sign_message_init),  \
        KW_DISPATCH(SIGNATURE_SIGN_MESSAGE_UPDATE, signature_sign_message_update, sign_update),    \
        KW_DISPATCH(SIGNATURE_SIGN_MESSAGE_FINAL, signature_sign_message_final, sign_final),       \
        KW_DISPATCH(SIGNATURE_SIGN, signature_sign, sign),                                         \
        KW_DISPATCH(SIGNATURE_VERIFY_INIT, signature_verify_init, verify_init),                    \
        KW_DISPATCH(SIGNATURE_VERIFY_MESSAGE_INIT, signature_verify_message_init,                  \
                    verify_message_init),                                                          \
        KW_DISPATCH(SIGNATURE_VERIFY_MESSAGE_UPDATE, signature_verify_message_update,              \
                    verify_update),                                                                \
        KW_DISPATCH(SIGNATURE_VERIFY_MESSAGE_FINAL, signature_verify_message_final, verify_final), \
        KW_DISPATCH(SIGNATURE_VERIFY, signature_verify, verify),                                   \
        KW_DISPATCH(SIGNATURE_VERIFY_RECOVER_INIT, signature_verify_recover_init, recover_init),   \
        KW_DISPATCH(SIGNATURE_VERIFY_RECOVER, signature_verify_recover, recover),                  \
        KW_DISPATCH(SIGNATURE_DIGEST_SIGN_INIT, signature_digest_sign_init, digest_sign_init),     \
        KW_DISPATCH(SIGNATURE_DIGEST_SIGN, signature_digest_sign, sign),                           \
        KW_DISPATCH(SIGNATURE_DIGEST_VERIFY_INIT, signature_digest_verify_init,                    \
                    digest_verify_init),                                                           \
        KW_DISPATCH(SIGNATURE_DIGEST_VERIFY, signature_digest_verify, verify),                     \
        KW_DISPATCH_END,                                                                           \
    };
#define NEWER_METHOD(id, name, ...) METHOD(id, name, name, NULL, NULL)
METHODS(METHOD)
KW_NEWER_ALGORITHMS(NEWER_METHOD)

#define ROW(id, name, ...) {name, KW_DISPATCH_PROPERTY, id##_functions, NULL},
const OSSL_ALGORITHM kw_named_signatures[] = {METHODS(ROW) KW_NEWER_ALGORITHMS(ROW){0}};
#else
const OSSL_ALGORITHM kw_named_signatures[] = {{0}};
#endif
