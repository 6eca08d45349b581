/*
 * A libFuzzer target for the SMM driver's request handling. The input is a series of steps: a
 * choice, a message's six numbers, and its data. A step can reuse the latest blob, which a fuzzer
 * could not forge.
 */
#include "fuzz.h"

#include "backends/smm/firmware/handler.h"

#include <stdlib.h>
#include <string.h>

#define NUMBERS 6

static uint32_t random_state;

bool kw_smm_entropy(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        random_state = random_state * 1664525 + 1013904223;
        bytes[i] = (uint8_t)(random_state >> 24);
    }
    return true;
}

/* Mostly small numbers, and now and then one at a limit. */
static uint32_t widen(uint8_t byte)
{
    static const uint32_t large[] = {
        256,
        512,
        sizeof(kw_smm_key),
        KW_SMM_BLOB_SIZE,
        KW_SMM_BLOB_SIZE + 1,
        KW_SMM_DATA_SIZE,
        KW_SMM_DATA_SIZE + 1,
        UINT32_MAX,
    };

    return byte < 248 ? byte : large[byte - 248];
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    static kw_smm_mailslot mailslot;
    static uint8_t blob[KW_SMM_BLOB_SIZE];
    kw_smm_message *message = &mailslot.messages[0];
    uint32_t blob_size = 0;

    random_state = 0;
    kw_smm_start(NULL);
    for (int steps = 0; size >= NUMBERS && steps < 4; steps++) {
        *message = (kw_smm_message){
            .operation = widen(input[1]),
            .type = widen(input[2]),
            .fresh = input[3] & 1,
            .blob_size = (input[0] & 1) != 0 ? blob_size : widen(input[4]),
            .data_size = widen(input[5]),
        };
        size_t taken = size - NUMBERS < message->data_size ? size - NUMBERS : message->data_size;
        memcpy(message->blob, blob, blob_size);
        memcpy(message->data, input + NUMBERS, taken < KW_SMM_DATA_SIZE ? taken : KW_SMM_DATA_SIZE);
        input += NUMBERS + taken;
        size -= NUMBERS + taken;

        mailslot.count = 1;
        kw_smm_serve(&mailslot);
        /* A fault would mean a wrong result, and a refusal must give nothing away. */
        if (message->status == KW_SMM_FAULT || message->data_size > KW_SMM_RSA_SIZE ||
            (message->status != KW_SMM_OK && (message->data_size != 0 || message->blob_size != 0)))
            abort();
        if (message->blob_size > 0) {
            blob_size = message->blob_size;
            memcpy(blob, message->blob, blob_size);
        }
    }
    return 0;
}
