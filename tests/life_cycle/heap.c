#include "heap.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define REFUSED(refusal) ((refusal) != NULL && (refusal)(__builtin_return_address(0)))

/* The allocator behind ours is the sanitizer's if there is one, and otherwise glibc's. */
#define DECLARE_NEXT(name)                                                                         \
    extern __typeof__(name) __libc_##name;                                                         \
    extern __typeof__(name) __interceptor_##name __attribute__((weak))
#define NEXT(name) (__interceptor_##name != NULL ? __interceptor_##name : __libc_##name)

DECLARE_NEXT(malloc);
DECLARE_NEXT(calloc);
DECLARE_NEXT(realloc);
DECLARE_NEXT(free);

heap_refusal *heap_refuses_libc;
heap_refusal *heap_refuses_libcrypto;
static atomic_long blocks;

long heap_blocks(void)
{
    return blocks;
}

static void *refuse(void)
{
    errno = ENOMEM;
    return NULL;
}

/*
 * Counts first, so that the allocator can be the last call. LeakSanitizer then sees the real
 * caller, by which it knows the dynamic loader's blocks.
 */
#define COUNTED(allocation) (atomic_fetch_add(&blocks, 1), (allocation))

static void *resize(void *block, size_t size)
{
    void *moved = NEXT(realloc)(block, size);

    blocks -= block != NULL && (moved != NULL || size == 0);
    blocks += moved != NULL;
    return moved;
}

EXPORTED void *malloc(size_t size)
{
    return REFUSED(heap_refuses_libc) ? refuse() : COUNTED(NEXT(malloc)(size));
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
    return REFUSED(heap_refuses_libc) ? refuse() : COUNTED(NEXT(calloc)(nmemb, size));
}

EXPORTED void *realloc(void *ptr, size_t size)
{
    return REFUSED(heap_refuses_libc) ? refuse() : resize(ptr, size);
}

EXPORTED char *strdup(const char *s)
{
    size_t size = strlen(s) + 1;
    char *copy = REFUSED(heap_refuses_libc) ? refuse() : COUNTED(NEXT(malloc)(size));

    return copy != NULL ? memcpy(copy, s, size) : NULL;
}

EXPORTED void free(void *ptr)
{
    blocks -= ptr != NULL;
    NEXT(free)(ptr);
}

static void *crypto_realloc(void *block, size_t size, [[maybe_unused]] const char *file,
                            [[maybe_unused]] int line)
{
    if (size > 0)
        return REFUSED(heap_refuses_libcrypto) ? refuse() : resize(block, size);
    free(block);
    return NULL;
}

static void *crypto_malloc(size_t size, const char *file, int line)
{
    return crypto_realloc(NULL, size, file, line);
}

static void crypto_free(void *block, [[maybe_unused]] const char *file, [[maybe_unused]] int line)
{
    free(block);
}

bool heap_serve_libcrypto(void)
{
    return CRYPTO_set_mem_functions(crypto_malloc, crypto_realloc, crypto_free) == 1;
}
