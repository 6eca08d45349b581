/* The timing loop of the benchmark's programs. bench/rig.py is the other end of their pipes. */
#pragma once

#include <stdbool.h>

/* Ends the program with a message, unless `holds`. */
void kw_expect(bool holds, const char *what);

/*
 * Warms up, prints "ready" and waits for a line of input. Then repeats `operation` for `seconds`,
 * prints one line with the count, the time taken and the nanoseconds of single operations, and
 * waits for the input to close.
 */
void kw_measure(void (*operation)(void), const char *seconds);
