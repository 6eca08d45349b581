/* The command line. */
#pragma once

#include "portable/bundle.h"

typedef struct kw_options {
    const char *key; /* --key or --pubkey */
    const char *in;
    const char *out; /* may be NULL for verify */
    kw_image_hash_id hash;
    uint32_t block_size;
    unsigned threads; /* 0 for one on each core */
    bool json;
    const char *parts[KW_BUNDLE_PARTS]; /* NULL for each that is not given */
    const char *cmdline;
    uint64_t version;
    uint64_t load_address; /* 0 for the default */
} kw_options;

typedef bool kw_image_command(const kw_options *options);
kw_image_command kw_sign, kw_verify, kw_inspect, kw_make_bundle;

/* NULL after saying what is wrong with the usage. Borrows `argv`. */
kw_image_command *kw_options_parse(int argc, char **argv, kw_options *options);
