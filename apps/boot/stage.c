/* The S-mode stage: verifies a bundle on every hart, and starts its kernel. */
#include "console.h"
#include "handover.h"
#include "load.h"
#include "sbi.h"

#include <stdatomic.h>

#define PATIENCE_SECONDS 5

static atomic_bool has_work;
/* Each hart's number plus one. */
static atomic_ulong seated[KW_CPU_SEATS];

void kw_boot_help(uint64_t hart, size_t seat)
{
    seated[seat] = hart + 1;
    if (has_work)
        kw_load_help(seat);
}

static void start_others(const kw_machine *machine, uint64_t own, bool *started)
{
    seated[0] = own + 1;
    has_work = true;
    for (size_t i = 0; i < machine->hart_count; i++) {
        started[i] = machine->harts[i] != own && kw_sbi_start_hart(machine->harts[i]);
        if (machine->harts[i] != own && !started[i])
            kw_boot_say("hart %lu did not start", machine->harts[i]);
    }
}

/* Linux can start only a hart that is stopped. One that comes later finds no work, and stops. */
static void wait_for_others(const kw_machine *machine, const bool *started)
{
    uint64_t since = kw_cpu_time();

    for (size_t i = 0; i < machine->hart_count; i++) {
        while (started[i] && !kw_sbi_hart_is_stopped(machine->harts[i])) {
            if (kw_cpu_time() - since > PATIENCE_SECONDS * machine->ticks_per_second) {
                kw_boot_say("hart %lu does not answer; going on without it", machine->harts[i]);
                break;
            }
        }
    }
    for (size_t seat = 0; seat < KW_CPU_SEATS; seat++) {
        if (seated[seat] != 0)
            kw_boot_say("hart %lu hashed %lu blocks", seated[seat] - 1,
                        kw_load_blocks_hashed(seat));
    }
}

void kw_boot_main(uint64_t hart, uint64_t tree)
{
    const kw_machine *machine = kw_machine_read(tree);
    uint64_t since = kw_cpu_time();
    const kw_bundle *bundle = kw_load_begin(&machine->layout);
    kw_range handover = kw_layout_after(bundle, KW_HANDOVER_SIZE);
    bool started[KW_CPU_SEATS] = {false};

    if (bundle->parts[KW_BUNDLE_FIRMWARE].size > 0)
        kw_boot_refuse("this is a bundle of firmware, for the first stage");
    kw_load_check_place(&machine->layout, "kernel's device tree", handover);
    start_others(machine, hart, started);
    kw_load_finish();
    uint64_t spent = kw_machine_microseconds(machine, kw_cpu_time() - since);

    wait_for_others(machine, started);
    kw_handover_write(machine, bundle, handover);
    kw_boot_say("verified version %lu in %lu us; starting the kernel", bundle->version, spent);
    kw_cpu_jump(hart, handover.start, 0, bundle->parts[KW_BUNDLE_KERNEL].address);
}
