#include "sbi.h"

#include "console.h"
#include "cpu.h"

enum {
    LEGACY_PUTCHAR = 1,
    LEGACY_SHUTDOWN = 8,
    CONSOLE = 0x4442434e,
    CONSOLE_WRITE_BYTE = 2,
    HARTS = 0x48534d,
    HART_START = 0,
    HART_STATUS = 2,
    HART_STOPPED = 1,
    RESET = 0x53525354,
    RESET_SHUTDOWN = 0,
    RESET_FOR_FAILURE = 1,
};

const char kw_boot_name[] = "keyward-boot";

void kw_boot_put(char letter)
{
    if (kw_cpu_sbi((uint8_t)letter, 0, 0, CONSOLE_WRITE_BYTE, CONSOLE).error != 0)
        kw_cpu_sbi((uint8_t)letter, 0, 0, 0, LEGACY_PUTCHAR);
}

void kw_boot_halt(void)
{
    kw_cpu_sbi(RESET_SHUTDOWN, RESET_FOR_FAILURE, 0, 0, RESET);
    kw_cpu_sbi(0, 0, 0, 0, LEGACY_SHUTDOWN);
    kw_cpu_park();
}

bool kw_sbi_start_hart(uint64_t hart)
{
    return kw_cpu_sbi(hart, (uintptr_t)kw_cpu_start, 0, HART_START, HARTS).error == 0;
}

bool kw_sbi_hart_is_stopped(uint64_t hart)
{
    kw_sbi_result result = kw_cpu_sbi(hart, 0, 0, HART_STATUS, HARTS);

    return result.error == 0 && result.value == HART_STOPPED;
}
