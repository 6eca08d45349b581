/* What `inspect` and `verify` make of a payload that is a bundle. */
#pragma once

#include "input.h"
#include "portable/bundle.h"

typedef struct kw_manifest {
    kw_bundle_verdict verdict;
    kw_bundle bundle;
} kw_manifest;

/* `image` has a valid header. It fails only if the file cannot be read. */
bool kw_manifest_read(const kw_input *image, kw_manifest *manifest);

/* True for a valid bundle, and for a payload that does not claim to be one. */
bool kw_manifest_accept(const kw_manifest *manifest, const char *path);

/* Lines of text, or a comma and one more member of a JSON object. Nothing if it is no bundle. */
void kw_manifest_print(const kw_manifest *manifest, bool json);
