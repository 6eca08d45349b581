/* A kernel for QEMU's `virt`. It says that it ran, prints its device tree in hex, and powers off. */
    .option norelax
    li t0, 0x10000000
    lla t1, greeting
1:  lbu t2, (t1)
    beqz t2, 2f
    sb t2, (t0)
    addi t1, t1, 1
    j 1b

    /* The tree's size is big-endian at offset 4, and less than 64 KiB here. */
2:  lbu t1, 6(a1)
    lbu t2, 7(a1)
    slli t1, t1, 8
    add t1, t1, t2
    add t1, t1, a1
3:  lbu t2, (a1)
    srli a0, t2, 4
    jal digit
    andi a0, t2, 15
    jal digit
    addi a1, a1, 1
    bltu a1, t1, 3b

    li a7, 8
    ecall

digit:
    lla t3, digits
    add t3, t3, a0
    lbu t3, (t3)
    sb t3, (t0)
    ret

digits:
    .ascii "0123456789abcdef"
greeting:
    .asciz "tiny kernel ran: "
