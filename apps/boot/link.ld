/* A flat, position-independent image. cpu.S relocates it and clears the rest of its memory. */
ENTRY(kw_cpu_start)
SECTIONS
{
    . = 0;
    .text : { KEEP(*(.entry)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : ALIGN(8) { *(.data .data.* .sdata .sdata.*) }
    .got : { *(.got .got.plt) }
    .rela.dyn : ALIGN(8) {
        kw_cpu_relocations = .;
        *(.rela.*)
        kw_cpu_relocations_end = .;
    }
    .dynamic : { *(.dynamic) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.hash : { *(.gnu.hash) }
    .bss : ALIGN(16) {
        kw_cpu_zeroed = .;
        *(.bss .bss.* .sbss .sbss.* COMMON)
        . = ALIGN(4096);
        kw_cpu_end = .;
    }
    /DISCARD/ : { *(.eh_frame .note.* .comment .interp) }
}
