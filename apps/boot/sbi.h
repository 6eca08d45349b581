/* The calls to the firmware, from the RISC-V SBI specification. It also supplies the console. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* True if the firmware will try. The hart enters the stage at its start. */
bool kw_sbi_start_hart(uint64_t hart);
bool kw_sbi_hart_is_stopped(uint64_t hart);
