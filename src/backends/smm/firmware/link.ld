/* Three page-aligned sections, which objcopy turns into those of a PE32+ image. */
ENTRY(kw_entry)
SECTIONS
{
    kw_image_start = .;
    . = 0x1000;
    .text : { *(.text .text.*) . = ALIGN(0x1000); }

    /* The driver relocates itself, so tables of addresses are among the writable data. */
    .data : {
        *(.rodata .rodata.* .got .got.plt .data .data.* .bss .bss.* COMMON)
        . = ALIGN(0x1000);
    }
    .rela : {
        kw_relocations_start = .;
        *(.rela.*)
        kw_relocations_end = .;
    }

    /* The loader moves only an image that has base relocations: one block that changes nothing. */
    . = ALIGN(0x1000);
    .reloc : { LONG(0x1000) LONG(12) SHORT(0) SHORT(0) }

    . = ALIGN(0x1000);
    .dynamic : { *(.dynamic) }
    /DISCARD/ : { *(.note.* .eh_frame .comment) }
}
