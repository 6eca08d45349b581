/* OSSL_STORE's "file" scheme, for a library context in which no provider of OpenSSL's offers it. */
#include "provider/decoder.h"

#include "core/base/file.h"

#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct store {
    kw_provider *provider;
    kw_keyfile *file; /* NULL once it has been given */
} store;

/* RFC 8089, without percent-encoding, as OpenSSL reads it. */
static const char *path_of(const char *uri)
{
    static const char *const prefixes[] = {"file://localhost/", "file:///", "file:/"};

    for (size_t i = 0; i < KW_COUNT(prefixes); i++) {
        if (strncasecmp(uri, prefixes[i], strlen(prefixes[i])) == 0)
            return uri + strlen(prefixes[i]) - 1;
    }
    return uri;
}

static kw_status read_key_file(const char *path, kw_keyfile **file)
{
    kw_buffer contents = {0};
    kw_status status = kw_file_read(path, &contents);

    if (status != KW_OK)
        return status;
    ERR_set_mark();
    status = kw_keyfile_from_contents(kw_buffer_span(&contents), file);
    ERR_pop_to_mark();
    kw_buffer_free(&contents);
    if (status == KW_ERROR_INVALID)
        return kw_fail(status,
                       "%s is not a Keyward key file" KW_FIX
                       "to read other files, load the provider `default` too",
                       path);
    return status == KW_OK ? KW_OK : kw_fail_within(status, "%s", path);
}

static void *open_uri(void *provider, const char *uri)
{
    store *self = calloc(1, sizeof(*self));
    kw_status status = self != NULL ? read_key_file(path_of(uri), &self->file) : kw_fail_memory();

    if (!kw_provider_result(provider, status) || self == NULL) {
        free(self);
        return NULL;
    }
    self->provider = provider;
    return self;
}

/* They are hints, and OpenSSL itself drops an object of a type that the caller does not expect. */
static int set_params([[maybe_unused]] void *context, [[maybe_unused]] const OSSL_PARAM params[])
{
    return 1;
}

static int load(void *context, OSSL_CALLBACK *callback, void *argument,
                [[maybe_unused]] OSSL_PASSPHRASE_CALLBACK *ask, [[maybe_unused]] void *ask_argument)
{
    store *self = context;
    kw_keyfile *file = self->file;

    self->file = NULL;
    return file != NULL && kw_decoder_give_key(self->provider, file, callback, argument);
}

static int at_end(void *context)
{
    return ((const store *)context)->file == NULL;
}

static int close_store(void *context)
{
    kw_keyfile_free(((store *)context)->file);
    free(context);
    return 1;
}

static const OSSL_DISPATCH functions[] = {
    KW_DISPATCH(STORE_OPEN, store_open, open_uri),
    KW_DISPATCH(STORE_SET_CTX_PARAMS, store_set_ctx_params, set_params),
    KW_DISPATCH(STORE_LOAD, store_load, load),
    KW_DISPATCH(STORE_EOF, store_eof, at_end),
    KW_DISPATCH(STORE_CLOSE, store_close, close_store),
    KW_DISPATCH_END,
};

const OSSL_ALGORITHM kw_stores[] = {{"file", KW_PROPERTY, functions, NULL}, {0}};
