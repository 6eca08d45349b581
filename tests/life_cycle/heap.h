/* Stands in front of the process's allocators, to count blocks and to refuse some. */
#pragma once

#include <stdbool.h>

/* Blocks allocated and not freed. Unlike RSS it is exact, and blind to ASan's quarantine. */
long heap_blocks(void);

/* Is given the address that asks for memory. For programs with one thread. */
typedef bool heap_refusal(const void *caller);

extern heap_refusal *heap_refuses_libc;
extern heap_refusal *heap_refuses_libcrypto;

/* Lets `heap_refuses_libcrypto` take effect. Must come before any other call of libcrypto. */
bool heap_serve_libcrypto(void);
