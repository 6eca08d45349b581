/* A file or block device that several threads read at once. */
#pragma once

#include "portable/format.h"

#include <sys/stat.h>

/* Close it also after a failure to open it. */
typedef struct kw_input {
    const char *path;
    int descriptor;
    uint64_t size;
    struct stat facts;
} kw_input;

bool kw_input_open(kw_input *input, const char *path);
bool kw_input_read(const kw_input *input, uint64_t offset, uint8_t *bytes, size_t size);

/* Reads as much of it as there is. */
bool kw_input_read_prefix(const kw_input *input, uint8_t prefix[KW_IMAGE_PREFIX_SIZE]);

/* Whether `name`, which may be a file: URI, is the file that has these facts. */
bool kw_names_file(const char *name, const struct stat *facts);

bool kw_input_has_holes(const kw_input *input);
bool kw_input_check_unchanged(const kw_input *input);
void kw_input_close(const kw_input *input);
