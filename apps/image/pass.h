/*
 * One pass over a payload, on many threads and in bounded memory. Each byte is read once, so what
 * is copied to the output is what was hashed, even if the input changes meanwhile.
 */
#pragma once

#include "output.h"
#include "portable/tree.h"

typedef struct kw_pass {
    const kw_image_header *header;
    const kw_input *input;
    uint64_t input_offset;
    const kw_image_output *output; /* may be NULL */
    uint64_t output_offset;
    unsigned threads; /* at most; 0 for one on each core */
} kw_pass;

/* Adds every block's digest to `tree`. */
bool kw_pass_run(const kw_pass *pass, kw_image_tree *tree);
