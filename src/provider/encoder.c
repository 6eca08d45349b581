/*
 * Writing our private keys, as key files or as a description. These encoders cannot import, so they
 * never see another provider's key. Public keys go through export to OpenSSL's own encoders.
 */
#include "provider/key.h"

#include <openssl/core_names.h>
#include <stdlib.h>

typedef struct encoder {
    kw_provider *provider;
    bool wants_passphrase;
} encoder;

typedef kw_status render_fn(const encoder *self, const kw_provider_key *key, kw_buffer *output);

static void *new_context(void *provider)
{
    encoder *self = malloc(sizeof(*self));

    if (self != NULL)
        *self = (encoder){.provider = provider};
    return self;
}

static void free_context(void *context)
{
    free(context);
}

static const OSSL_PARAM *settable_params([[maybe_unused]] void *provider)
{
    static const OSSL_PARAM params[] = {
        OSSL_PARAM_utf8_string(OSSL_ENCODER_PARAM_CIPHER, NULL, 0),
        OSSL_PARAM_END,
    };

    return params;
}

static int set_params(void *context, const OSSL_PARAM params[])
{
    const OSSL_PARAM *cipher = OSSL_PARAM_locate_const(params, OSSL_ENCODER_PARAM_CIPHER);

    if (cipher != NULL)
        ((encoder *)context)->wants_passphrase = cipher->data != NULL && cipher->data_size > 0;
    return 1;
}

static int does_selection([[maybe_unused]] void *provider, int selection)
{
    return (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0;
}

static kw_status file_of(const encoder *self, const kw_provider_key *key, const kw_keyfile **file)
{
    if (self->wants_passphrase)
        return kw_fail(KW_ERROR_UNSUPPORTED,
                       "a Keyward key file is sealed to its holder, and cannot be encrypted with a "
                       "passphrase too" KW_FIX
                       "leave out the cipher (for `openssl req`, add -noenc)");
    return kw_secret_file(key->secret, file);
}

static kw_status render_der(const encoder *self, const kw_provider_key *key, kw_buffer *output)
{
    const kw_keyfile *file = NULL;
    kw_status status = file_of(self, key, &file);

    if (status == KW_OK)
        kw_buffer_append(output, kw_buffer_span(&file->der));
    return status;
}

static kw_status render_pem(const encoder *self, const kw_provider_key *key, kw_buffer *output)
{
    const kw_keyfile *file = NULL;
    kw_status status = file_of(self, key, &file);

    return status == KW_OK ? kw_keyfile_to_pem(file, output) : status;
}

static kw_status render_text([[maybe_unused]] const encoder *self, const kw_provider_key *key,
                             kw_buffer *output)
{
    BIO *memory = BIO_new(BIO_s_mem());
    char *text = NULL;
    kw_status status = KW_OK;

    if (key->secret != NULL)
        kw_buffer_append(output, kw_span_of_text("Keyward private key: only its public part can be "
                                                 "shown. `keyward show` lists its slots.\n"));
    if (memory != NULL && EVP_PKEY_print_public(memory, key->public, 0, NULL) == 1) {
        long size = BIO_get_mem_data(memory, &text);
        kw_buffer_append(output, (kw_span){(const uint8_t *)text, (size_t)size});
    } else {
        status = kw_fail_crypto(KW_ERROR_INTERNAL, "cannot print the public key");
    }
    BIO_free(memory);
    return status;
}

static kw_status write_all(const kw_provider *provider, OSSL_CORE_BIO *output, kw_span bytes)
{
    size_t count = 0;

    for (size_t done = 0; done < bytes.size; done += count) {
        if (!provider->write(output, bytes.data + done, bytes.size - done, &count) || count == 0)
            return kw_fail(KW_ERROR_FILE, "the output took only %zu of its %zu bytes", done,
                           bytes.size);
    }
    return KW_OK;
}

static int encode(const encoder *self, OSSL_CORE_BIO *output, const kw_provider_key *key,
                  render_fn *render)
{
    kw_buffer bytes = {0};

    if (key == NULL || key->public == NULL)
        return 0;
    kw_status status = render(self, key, &bytes);
    if (status == KW_OK)
        status = kw_buffer_status(&bytes);
    if (status == KW_OK)
        status = write_all(self->provider, output, kw_buffer_span(&bytes));
    kw_buffer_free(&bytes);
    return status == KW_OK ||
           kw_provider_result(self->provider, kw_fail_within(status, "cannot write the key"));
}

#define ENCODER(format)                                                                            \
    static int format##_encode(                                                                    \
        void *context, OSSL_CORE_BIO *output, const void *key,                                     \
        [[maybe_unused]] const OSSL_PARAM abstract[], [[maybe_unused]] int selection,              \
        [[maybe_unused]] OSSL_PASSPHRASE_CALLBACK *ask, [[maybe_unused]] void *ask_argument)       \
    {                                                                                              \
        return encode(context, output, key, render_##format);                                      \
    }                                                                                              \
    static const OSSL_DISPATCH format##_functions[] = {                                            \
        KW_DISPATCH(ENCODER_NEWCTX, encoder_newctx, new_context),                                  \
        KW_DISPATCH(ENCODER_FREECTX, encoder_freectx, free_context),                               \
        KW_DISPATCH(ENCODER_SETTABLE_CTX_PARAMS, encoder_settable_ctx_params, settable_params),    \
        KW_DISPATCH(ENCODER_SET_CTX_PARAMS, encoder_set_ctx_params, set_params),                   \
        KW_DISPATCH(ENCODER_DOES_SELECTION, encoder_does_selection, does_selection),               \
        KW_DISPATCH(ENCODER_ENCODE, encoder_encode, format##_encode),                              \
        KW_DISPATCH_END,                                                                           \
    }
ENCODER(der);
ENCODER(pem);
ENCODER(text);

/* Whichever structure the caller asks for, a private key comes out as a key file. */
#define ROW(names, format, properties)                                                             \
    {names, KW_PROPERTY ",output=" #format properties, format##_functions, NULL},
#define ROWS(id, name, aliases, ...)                                                               \
    ROW(name aliases, pem, ",structure=PrivateKeyInfo")                                            \
    ROW(name aliases, der, ",structure=PrivateKeyInfo")                                            \
    ROW(name aliases, pem, ",structure=type-specific")                                             \
    ROW(name aliases, der, ",structure=type-specific")                                             \
    ROW(name aliases, text, "")

const OSSL_ALGORITHM kw_encoders[] = {KW_ALGORITHMS(ROWS){0}};
