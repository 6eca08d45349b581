#include "complain.h"
#include "digest.h"
#include "manifest.h"
#include "options.h"

#include <inttypes.h>
#include <stdio.h>

#define AS_TEXT                                                                                    \
    "Format version:  %u\n"                                                                        \
    "Payload:         %" PRIu64 " bytes\n"                                                         \
    "Blocks:          %" PRIu64 " of %" PRIu32 " bytes\n"                                          \
    "Hash:            %s\n"                                                                        \
    "Signature:       %s, %u bytes, not verified\n"                                                \
    "Key hash:        %s\n"

#define AS_JSON                                                                                    \
    "{\"version\": %u, \"length\": %" PRIu64 ", \"blocks\": %" PRIu64 ", \"block_size\": %" PRIu32 \
    ", \"hash\": \"%s\", \"signature\": \"%s\", \"signature_size\": %u, \"key_hash\": \"%s\""

static void print(const kw_image_header *header, const kw_manifest *manifest, bool json)
{
    static const char *const schemes[KW_IMAGE_LAST_SCHEME + 1] = {
        [KW_IMAGE_ED25519] = "ed25519", [KW_IMAGE_ECDSA] = "ecdsa", [KW_IMAGE_RSA] = "rsa"};
    char key_hash[2 * KW_IMAGE_LONGEST_DIGEST + 1] = "";

    for (size_t i = 0; i < kw_image_digest_size(header->hash); i++)
        snprintf(key_hash + 2 * i, 3, "%02x", header->key_hash[i]);
    printf(json ? AS_JSON : AS_TEXT, header->version, header->length, kw_image_block_count(header),
           header->block_size, kw_digest_name(header->hash), schemes[header->scheme],
           header->signature_size, key_hash);
    kw_manifest_print(manifest, json);
    if (json)
        puts("}");
}

bool kw_inspect(const kw_options *options)
{
    uint8_t prefix[KW_IMAGE_PREFIX_SIZE];
    kw_image_header header;
    kw_input input;
    kw_manifest manifest;
    bool done = kw_input_open(&input, options->in) && kw_input_read_prefix(&input, prefix) &&
                kw_accept(kw_image_header_read(prefix, input.size, &header), input.path, &header,
                          input.size) &&
                kw_manifest_read(&input, &manifest) && kw_manifest_accept(&manifest, input.path);

    if (done)
        print(&header, &manifest, options->json);
    kw_input_close(&input);
    return done;
}
