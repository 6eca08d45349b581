/* Telling what happens. Each stage supplies the name and the last two functions. */
#pragma once

#include <stdint.h>

/* One line. The format knows %s, %lu and %lx. */
void kw_boot_say(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define kw_boot_refuse(...) (kw_boot_say("refused: " __VA_ARGS__), kw_boot_halt())

/* Where the processor's exceptions lead. */
_Noreturn void kw_boot_trap(uint64_t cause, uint64_t address);

extern const char kw_boot_name[];
void kw_boot_put(char letter);
_Noreturn void kw_boot_halt(void);
