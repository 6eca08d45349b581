/* A file that several threads write at once, and that gets its name only when it is whole. */
#pragma once

#include "input.h"

/* Starts as KW_NO_OUTPUT. Close it also after a failure. */
typedef struct kw_image_output {
    const char *path;
    const kw_input *input;
    const char *key;
    int descriptor;
    int folder;
    char draft[32]; /* its name in the folder, once it has one */
    bool keeps_holes;
} kw_image_output;

#define KW_NO_OUTPUT ((kw_image_output){.descriptor = -1, .folder = -1})

/*
 * Refuses, now and on publishing, to replace the input, the file `key`, or another that looks like
 * a key. It borrows all three. The mode is the replaced file's, or else as open as the input's.
 */
bool kw_image_output_open(kw_image_output *output, const char *path, uint64_t size,
                          const kw_input *input, const char *key);

/* Each place may be written once. */
bool kw_image_output_write(const kw_image_output *output, uint64_t offset, const uint8_t *bytes,
                           size_t size);
bool kw_image_output_publish(kw_image_output *output);

/* Leaves nothing behind unless it was published. */
void kw_image_output_close(const kw_image_output *output);
