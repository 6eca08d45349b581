/* What is built into one stage: key.der, from the current folder, and KW_MIN_VERSION. */
    .section .rodata
    .globl kw_trust_min_version, kw_trust_der
    .hidden kw_trust_min_version, kw_trust_der
    .balign 8
kw_trust_min_version:
    .dword KW_MIN_VERSION
kw_trust_der:
    .incbin "key.der"
