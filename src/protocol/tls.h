/* Mutual TLS 1.3 between a client and keyd, from the `tls_*` settings. */
#pragma once

#include "core/config/settings.h"

#include <openssl/types.h>

/* Reads the files now. `host` is the name that keyd must prove, or NULL in keyd itself. */
kw_status kw_tls_new_context(const kw_settings *settings, const char *host, SSL_CTX **context);
