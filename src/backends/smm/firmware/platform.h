/* What every part of the driver may use, and what it needs from the program around it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define KW_SMM_ROOT_SIZE 32

/* Supplied by whatever this is linked into: RDRAND in the firmware. */
bool kw_smm_entropy(uint8_t *bytes, size_t size);

/* Not optimised away, unlike memset. */
static inline void kw_smm_wipe(void *bytes, size_t size)
{
    memset(bytes, 0, size);
    __asm__ volatile("" : : "r"(bytes) : "memory");
}
