/* What the compiler and the libraries expect of a C library. */
#include "console.h"

#include <stddef.h>

typedef uint64_t __attribute__((may_alias)) word;

void *memcpy(void *to, const void *from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);
int memcmp(const void *left, const void *right, size_t size);
void *memchr(const void *bytes, int value, size_t size);
size_t strlen(const char *text);
size_t strnlen(const char *text, size_t most);
char *strchr(const char *text, int letter);
char *strrchr(const char *text, int letter);
void __stack_chk_fail(void);

/* Nothing here has a source of randomness. Its zero byte still stops a runaway string. */
const uintptr_t __stack_chk_guard = 0x6b77c3a5f10d0aULL << 8;

void __stack_chk_fail(void)
{
    kw_boot_refuse("the stack is damaged");
}

void *memmove(void *to, const void *from, size_t size)
{
    uint8_t *out = to;
    const uint8_t *in = from;

    if ((uintptr_t)out - (uintptr_t)in < size) {
        while (size-- > 0)
            out[size] = in[size];
        return to;
    }
    /* A misaligned word may trap. */
    if (((uintptr_t)out | (uintptr_t)in) % sizeof(word) == 0) {
#pragma GCC unroll 8
        for (; size >= sizeof(word); size -= sizeof(word), out += sizeof(word), in += sizeof(word))
            *(word *)out = *(const word *)in;
    }
    while (size-- > 0)
        *out++ = *in++;
    return to;
}

void *memcpy(void *to, const void *from, size_t size)
{
    return memmove(to, from, size);
}

void *memset(void *to, int value, size_t size)
{
    for (uint8_t *out = to; size > 0; size--)
        *out++ = (uint8_t)value;
    return to;
}

int memcmp(const void *left, const void *right, size_t size)
{
    for (const uint8_t *a = left, *b = right; size > 0; size--, a++, b++) {
        if (*a != *b)
            return *a - *b;
    }
    return 0;
}

void *memchr(const void *bytes, int value, size_t size)
{
    for (const uint8_t *byte = bytes; size > 0; size--, byte++) {
        if (*byte == (uint8_t)value)
            return (void *)byte;
    }
    return NULL;
}

size_t strnlen(const char *text, size_t most)
{
    size_t length = 0;

    while (length < most && text[length] != '\0')
        length++;
    return length;
}

size_t strlen(const char *text)
{
    return strnlen(text, SIZE_MAX);
}

char *strchr(const char *text, int letter)
{
    return memchr(text, letter, strlen(text) + 1);
}

char *strrchr(const char *text, int letter)
{
    for (size_t left = strlen(text) + 1; left > 0; left--) {
        if (text[left - 1] == (char)letter)
            return (char *)text + left - 1;
    }
    return NULL;
}
