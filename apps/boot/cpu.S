/* The entry of both stages. KW_MACHINE_MODE selects the first stage's. See cpu.h. */
#include "cpu.h"

#ifdef KW_MACHINE_MODE
#define CSR(name) m##name
#define STACKS 1
#else
#define CSR(name) s##name
#define STACKS KW_CPU_SEATS
#endif
#define STATUS_FPU_ON 0x2000
#define SBI_HSM 0x48534d
#define SBI_HART_STOP 1

.macro function name
    .globl \name
    .balign 4
\name:
.endm

    .section .entry, "ax"
function kw_cpu_start
    /* The header of a Linux Image, so that any loader of kernels can load this. */
    .option push
    .option norvc
    j enter
    .option pop
    .word 0
    .dword 0x200000
    .dword kw_cpu_end - kw_cpu_start
    .dword 0
    .word 2, 0
    .dword 0
    .ascii "RISCV\0\0\0RSC\x05"
    .word 0

    /* Seats go by arrival and not by an argument: OpenSBI before 1.3 can start a hart with the
     * address and argument of its previous start. */
enter:
    csrw CSR(ie), zero
    li t0, STATUS_FPU_ON
    csrs CSR(status), t0
    lla t0, arrivals
    li t1, 1
    amoadd.d.aqrl s0, t1, (t0)
    li t0, STACKS
    bgeu s0, t0, stand_by
    lla t0, trap
    csrw CSR(tvec), t0
    lla sp, stacks
    addi t0, s0, 1
    slli t0, t0, KW_CPU_STACK_SHIFT
    add sp, sp, t0
    mv tp, sp
#ifdef KW_MACHINE_MODE
    csrr a0, mhartid
#else
    beqz s0, lead
    mv a1, s0
    call kw_boot_help
stand_by:
    li a7, SBI_HSM
    li a6, SBI_HART_STOP
    ecall
    j kw_cpu_park
#endif

lead:
    lla t0, kw_cpu_zeroed
    lla t1, kw_cpu_end
1:  sd zero, (t0)
    addi t0, t0, 8
    bltu t0, t1, 1b

    /* It is linked at 0, and the build checks that every relocation is R_RISCV_RELATIVE. */
    lla t0, kw_cpu_relocations
    lla t1, kw_cpu_relocations_end
    lla t2, kw_cpu_start
2:  bgeu t0, t1, 3f
    ld t3, 0(t0)
    ld t4, 16(t0)
    add t3, t3, t2
    add t4, t4, t2
    sd t4, (t3)
    addi t0, t0, 24
    j 2b
3:  tail kw_boot_main

    .balign 4
trap:
    mv sp, tp
    csrr a0, CSR(cause)
    csrr a1, CSR(tval)
    tail kw_boot_trap

function kw_cpu_park
    wfi
    j kw_cpu_park

#ifdef KW_MACHINE_MODE
function kw_cpu_jump_together
    lla t0, departure
    sd a0, 8(t0)
    sd a1, 16(t0)
    fence rw, w
    sd a2, 0(t0)
stand_by:
    lla t0, departure
1:  ld a3, 0(t0)
    beqz a3, 1b
    fence r, rw
    csrr a0, mhartid
    ld a1, 8(t0)
    ld a2, 16(t0)
    j kw_cpu_jump
#else
function kw_cpu_time
    rdtime a0
    ret

function kw_cpu_sbi
    mv a6, a3
    mv a7, a4
    ecall
    ret
#endif

function kw_cpu_jump
    /* An exception in what follows is no refusal of ours. */
    lla t0, kw_cpu_park
    csrw CSR(tvec), t0
    fence rw, rw
    fence.i
    jr a3

    /* Not in .bss, since other harts use them while that is being cleared. */
    .data
    .balign 8
arrivals:
    .dword 0
departure:
    .dword 0, 0, 0

    .bss
    .balign 16
stacks:
    .skip STACKS << KW_CPU_STACK_SHIFT
