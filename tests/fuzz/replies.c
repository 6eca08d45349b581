/* What a client makes of whatever answers on keyd's socket. */
#include "framed.h"
#include "fuzz.h"

#include "backends/ipc/endpoint.h"
#include "core/crypto/context.h"
#include "core/keyfile/keyfile.h"
#include "protocol/counters.h"

static void read_in_every_way(const kw_message *reply)
{
    static const kw_endpoint endpoint;
    kw_counters counters;
    kw_holder holder;
    kw_keyfile *file = NULL;

    if (kw_endpoint_status(&endpoint, reply) != KW_OK)
        return;
    (void)kw_message_to_holder(reply, &holder);
    (void)kw_counters_read(reply->data, &counters);
    (void)kw_keyfile_from_der(reply->data, &file);
    kw_keyfile_free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (kw_crypto_start() != KW_OK)
        abort();
    for_each_message((kw_span){input, size}, read_in_every_way);
    return 0;
}
