/* What C cannot say: cpu.S, and the symbols of link.ld and trust.S. */
#pragma once

/* Each hart that takes part gets a seat, with a stack. Seat 0 leads. */
#define KW_CPU_SEATS 32
#define KW_CPU_STACK_SHIFT 14

#ifndef __ASSEMBLER__
#include "layout.h"

typedef struct kw_sbi_result {
    long error;
    long value;
} kw_sbi_result;

/* The stage's memory, with its variables and stacks. Every hart enters at the start. */
extern uint8_t kw_cpu_start[], kw_cpu_end[];

static inline kw_range kw_cpu_own_memory(void)
{
    return (kw_range){(uintptr_t)kw_cpu_start, (uintptr_t)kw_cpu_end - (uintptr_t)kw_cpu_start};
}

/* The stages run without paging. */
static inline void *kw_cpu_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

uint64_t kw_cpu_time(void);
kw_sbi_result kw_cpu_sbi(uint64_t a0, uint64_t a1, uint64_t a2, long function, long extension);
_Noreturn void kw_cpu_jump(uint64_t a0, uint64_t a1, uint64_t a2, uint64_t address);
_Noreturn void kw_cpu_park(void);

/* M-mode only. Sends the waiting harts to `address` with `a1` and `a2`, and goes there too. */
_Noreturn void kw_cpu_jump_together(uint64_t a1, uint64_t a2, uint64_t address);

/* Each stage has the first. In S-mode, later harts come to the second, and stop if it returns. */
_Noreturn void kw_boot_main(uint64_t hart, uint64_t tree);
void kw_boot_help(uint64_t hart, size_t seat);
#endif
