#include "provider/context.h"

#include <stdlib.h>

void *kw_operation_context_new(void *provider)
{
    kw_operation_context *self = calloc(1, sizeof(*self));

    if (self != NULL)
        self->provider = provider;
    return self;
}

static void clear(kw_operation_context *self)
{
    if (self->message == NULL)
        EVP_PKEY_CTX_free(self->shadow);
    EVP_MD_CTX_free(self->message);
    EVP_MD_CTX_free(self->hash);
    kw_provider_key_release(self->peer);
    kw_provider_key_release(self->key);
    *self = (kw_operation_context){.provider = self->provider};
}

void kw_operation_context_free(void *context)
{
    if (context != NULL)
        clear(context);
    free(context);
}

static bool copy_digest(const EVP_MD_CTX *original, EVP_MD_CTX **copy)
{
    if (original == NULL)
        return true;
    *copy = EVP_MD_CTX_new();
    return *copy != NULL && EVP_MD_CTX_copy_ex(*copy, original) == 1;
}

void *kw_operation_context_duplicate(void *context)
{
    const kw_operation_context *self = context;
    kw_operation_context *copy = kw_operation_context_new(self->provider);

    if (copy == NULL)
        return NULL;
    *copy = *self;
    copy->shadow = NULL;
    copy->message = NULL;
    copy->hash = NULL;
    copy->key = kw_provider_key_share(self->key);
    copy->peer = kw_provider_key_share(self->peer);

    bool copied =
        copy_digest(self->message, &copy->message) && copy_digest(self->hash, &copy->hash);
    if (copied && self->shadow != NULL) {
        copy->shadow = self->message != NULL ? EVP_MD_CTX_get_pkey_ctx(copy->message)
                                             : EVP_PKEY_CTX_dup(self->shadow);
        copied = copy->shadow != NULL;
    }
    if (copied)
        return copy;
    kw_operation_context_free(copy);
    return NULL;
}

int kw_operation_context_get_params(void *context, OSSL_PARAM params[])
{
    const kw_operation_context *self = context;

    return self->shadow != NULL && EVP_PKEY_CTX_get_params(self->shadow, params) == 1;
}

int kw_operation_context_set_params(void *context, const OSSL_PARAM params[])
{
    const kw_operation_context *self = context;

    return self->shadow != NULL && EVP_PKEY_CTX_set_params(self->shadow, params) == 1;
}

bool kw_operation_context_restart(kw_operation_context *context, kw_provider_key *key)
{
    kw_provider_key *kept = kw_provider_key_share(key != NULL ? key : context->key);

    clear(context);
    context->key = kept;
    return kept != NULL && kept->public != NULL;
}

int kw_operation_context_start(kw_operation_context *context, kw_provider_key *key,
                               int (*init)(EVP_PKEY_CTX *, const OSSL_PARAM[]),
                               const OSSL_PARAM params[])
{
    if (!kw_operation_context_restart(context, key))
        return 0;
    context->shadow = kw_provider_key_context(context->key);
    return context->shadow != NULL && init(context->shadow, params) == 1;
}

kw_status kw_operation_context_check_room(size_t size, size_t capacity)
{
    if (capacity < size)
        return kw_fail(KW_ERROR_INVALID, "the output buffer has %zu bytes, and needs %zu", capacity,
                       size);
    return KW_OK;
}
