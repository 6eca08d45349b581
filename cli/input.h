/* The files that users hand to a command. When one is of the wrong sort, the error says what it is.
 */
#ifndef KW_CLI_INPUT_H
#define KW_CLI_INPUT_H

#include "core/keyfile.h"

/* True for a damaged root too. */
bool kw_input_is_root(kw_span contents);

/* `path` is for messages. */
kw_status kw_input_parse_keyfile(const char *path, kw_span contents, kw_keyfile **file);

/* Reads an ordinary private key. `passin` is as for kw_passphrase_read. The caller frees `*key`. */
kw_status kw_input_read_private_key(const char *path, const char *passin, EVP_PKEY **key);

#endif
