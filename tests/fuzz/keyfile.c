/* Key files and TSS2 files, as anyone may hand them to the provider, the command or keyd. */
#include "fuzz.h"

#include "core/crypto/context.h"
#include "core/keyfile/tss2.h"

#include <openssl/err.h>
#include <stdlib.h>

static void examine(const kw_keyfile *file)
{
    const kw_slot *slot = NULL;
    kw_keyfile *rebuilt = NULL;
    kw_tpm_slot contents;

    (void)kw_keyfile_find_slot(file, &(kw_holder){.kind = KW_KIND_ROOT}, &slot);
    for (size_t i = 0; i < file->slot_count; i++)
        (void)kw_tpm_slot_read(file, &file->slots[i], &contents);
    /* One file has one encoding, so editing it changes nothing else. */
    if (kw_keyfile_build(file->public_key, file->policy, file->slots, file->slot_count, &rebuilt) !=
            KW_OK ||
        !kw_span_equal(kw_buffer_span(&rebuilt->der), kw_buffer_span(&file->der)))
        abort();
    kw_keyfile_free(rebuilt);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    kw_keyfile *file = NULL;
    kw_tpm_slot contents;

    if (kw_crypto_start() != KW_OK)
        abort();
    if (kw_keyfile_from_contents((kw_span){input, size}, &file) == KW_OK)
        examine(file);
    kw_keyfile_free(file);
    (void)kw_tss2_read((kw_span){input, size}, &contents);
    ERR_clear_error();
    return 0;
}
