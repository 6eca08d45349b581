/* Usage, in the guest: bare_smm [SECONDS]. Raises SMIs that do no work, or prints the counts. */
#include "backends/smm/device.h"
#include "measure.h"

#include <inttypes.h>
#include <stdio.h>

#define TIMEOUT_MS 60000

static void interrupt(void)
{
    static kw_smm_message message;
    kw_smm_message *batch = &message;
    size_t answered = 0;

    message.operation = KW_SMM_DESCRIBE;
    message.data_size = 0;
    kw_expect(kw_smm_exchange(&batch, 1, TIMEOUT_MS, &answered) == KW_OK &&
                  message.status == KW_SMM_OK,
              "an answer from the driver");
}

int main(int argc, char **argv)
{
    uint64_t interrupts = 0;
    uint64_t operations = 0;

    kw_expect(kw_smm_read_counts(&interrupts, &operations) == KW_OK, "Keyward's SMM driver");
    if (argc == 2)
        kw_measure(interrupt, argv[1]);
    else
        printf("%" PRIu64 " %" PRIu64 "\n", interrupts, operations);
    return 0;
}
