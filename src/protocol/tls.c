#include "protocol/tls.h"

#include "core/crypto/context.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

static int refuse_passphrase([[maybe_unused]] char *buffer, [[maybe_unused]] int size,
                             [[maybe_unused]] int writing, [[maybe_unused]] void *argument)
{
    return -1;
}

static int use_key(SSL_CTX *context, const char *path)
{
    return SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM) == 1 &&
           SSL_CTX_check_private_key(context) == 1;
}

static kw_status use_file(SSL_CTX *context, const kw_settings *settings, kw_setting setting,
                          int (*use)(SSL_CTX *, const char *))
{
    const char *name = kw_setting_name(setting);
    const char *path = kw_settings_get(settings, setting);

    if (path == NULL)
        return kw_fail(KW_ERROR_CONFIG, "`%s` is not set, and tls:// needs it", name);
    /* Not eaccess, which a confined keyd may not call. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return kw_fail(KW_ERROR_CONFIG, "%s: cannot read %s: %m", name, path);
    close(file);
    if (use(context, path) != 1)
        return kw_fail_crypto(KW_ERROR_CONFIG,
                              "%s: cannot use %s, which must be ordinary unencrypted PEM", name,
                              path);
    return KW_OK;
}

static bool configure(SSL_CTX *context, const char *host)
{
    X509_VERIFY_PARAM *expected = SSL_CTX_get0_param(context);

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_CLEANSE_PLAINTEXT | SSL_OP_NO_TICKET);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    /* Not by the common name, which is how a client's certificate is known. */
    X509_VERIFY_PARAM_set_hostflags(expected, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
           SSL_CTX_set_max_proto_version(context, 0) == 1 &&
           SSL_CTX_set_num_tickets(context, 0) == 1 &&
           (host == NULL || X509_VERIFY_PARAM_set1_ip_asc(expected, host) == 1 ||
            X509_VERIFY_PARAM_set1_host(expected, host, 0) == 1);
}

kw_status kw_tls_new_context(const kw_settings *settings, const char *host, SSL_CTX **context)
{
    *context = SSL_CTX_new_ex(kw_crypto_context(), NULL,
                              host != NULL ? TLS_client_method() : TLS_server_method());

    kw_status status = *context != NULL && configure(*context, host)
                           ? KW_OK
                           : kw_fail_crypto(KW_ERROR_INTERNAL, "cannot set up TLS");
    if (status == KW_OK)
        status = use_file(*context, settings, KW_SETTING_TLS_CA, SSL_CTX_load_verify_file);
    if (status == KW_OK)
        status =
            use_file(*context, settings, KW_SETTING_TLS_CERT, SSL_CTX_use_certificate_chain_file);
    if (status == KW_OK)
        status = use_file(*context, settings, KW_SETTING_TLS_KEY, use_key);
    if (status != KW_OK) {
        SSL_CTX_free(*context);
        *context = NULL;
    }
    return status;
}
