/* The driver's secrets: the roots, random numbers, sealing, and keys that were used lately. */
#pragma once

#include "backends/smm/mailslot.h"
#include "platform.h"

/* Forgets everything and takes a root. With NULL it makes one that lasts until the next start. */
bool kw_smm_start(const uint8_t *root);

bool kw_vault_random(uint8_t *bytes, size_t size);
kw_smm_status kw_vault_describe(kw_smm_description *description);

/* Both follow the message's `fresh` and `binding`, and use its `blob` and `blob_size`.
 * A blob that does not open leaves nothing of itself in `key`. */
kw_smm_status kw_vault_seal(const kw_smm_key *key, kw_smm_message *message);
kw_smm_status kw_vault_open(const kw_smm_message *message, kw_smm_key *key);

/* Whether `key` is still what the blob holds. If not, the cache is emptied: it may be the source.
 */
bool kw_vault_confirm(const kw_smm_message *message, const kw_smm_key *key);
