/*
 * The M-mode first stage: verifies OpenSBI and what follows it, on one hart. It reads no device
 * tree, so all that it knows of the board is here. These values are for QEMU's `virt`.
 */
#include "console.h"
#include "cpu.h"
#include "load.h"

#define FLASH ((kw_range){0x22000000, 0x2000000})
#define MEMORY ((kw_range){0x80000000, 0x1000000})
/* A 16550. */
#define UART 0x10000000
#define UART_STATUS 5
#define UART_HAS_ROOM 0x20
#define FINISHER 0x100000
#define FINISH_WITH_STATUS_1 0x13333

const char kw_boot_name[] = "keyward-first";

void kw_boot_put(char letter)
{
    volatile uint8_t *uart = kw_cpu_pointer(UART);

    while ((uart[UART_STATUS] & UART_HAS_ROOM) == 0)
        continue;
    uart[0] = (uint8_t)letter;
}

void kw_boot_halt(void)
{
    *(volatile uint32_t *)kw_cpu_pointer(FINISHER) = FINISH_WITH_STATUS_1;
    kw_cpu_park();
}

void kw_boot_main([[maybe_unused]] uint64_t hart, uint64_t tree)
{
    /* OpenSBI's struct fw_dynamic_info, version 2. The next stage is in S-mode, on any hart. */
    static struct {
        uint64_t magic, version, next_address, next_mode, options, boot_hart;
    } next = {.magic = 0x4942534f, .version = 2, .next_mode = 1, .boot_hart = UINT64_MAX};
    kw_layout layout = {.memory = {1, {MEMORY}}, .stage = kw_cpu_own_memory(), .source = FLASH};
    const kw_bundle *bundle = kw_load_begin(&layout);
    const kw_bundle_part *parts = bundle->parts;

    if (parts[KW_BUNDLE_FIRMWARE].size == 0)
        kw_boot_refuse("the bundle has no firmware");
    if (parts[KW_BUNDLE_INITRD].size > 0 || bundle->cmdline[0] != '\0')
        kw_boot_refuse("a bundle of firmware can have no initrd or command line");
    kw_load_finish();
    kw_boot_say("verified version %lu; starting the firmware", bundle->version);
    next.next_address = parts[KW_BUNDLE_KERNEL].address;
    kw_cpu_jump_together(parts[KW_BUNDLE_DTB].size > 0 ? parts[KW_BUNDLE_DTB].address : tree,
                         (uintptr_t)&next, parts[KW_BUNDLE_FIRMWARE].address);
}
