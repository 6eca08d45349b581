/* The last step of loading a key, which the store shares with the decoders. */
#pragma once

#include "provider/key.h"

/* Opens the file's key and passes it to OpenSSL, or reports why not. Takes the file. */
int kw_decoder_give_key(kw_provider *provider, kw_keyfile *file, OSSL_CALLBACK *callback,
                        void *argument);
