#include "complain.h"
#include "digest.h"
#include "key.h"
#include "manifest.h"
#include "options.h"
#include "pass.h"

#include <inttypes.h>
#include <stdio.h>

static bool check(const kw_options *options, const kw_image_key *key, const kw_input *input,
                  const kw_image_hash *hash, kw_image_output *output, kw_manifest *manifest)
{
    uint8_t prefix[KW_IMAGE_PREFIX_SIZE];
    kw_image_verifier verifier;
    const kw_image_header *header = &verifier.header;
    kw_pass pass = {header, input, KW_IMAGE_PREFIX_SIZE, output, 0, options->threads};

    return kw_input_read_prefix(input, prefix) &&
           kw_accept(kw_image_verifier_begin(&verifier, prefix, input->size, &key->public, hash),
                     input->path, header, input->size) &&
           kw_manifest_read(input, manifest) &&
           (output == NULL ||
            kw_image_output_open(output, options->out, header->length, input, options->key)) &&
           kw_pass_run(&pass, &verifier.tree) && kw_input_check_unchanged(input) &&
           kw_accept(kw_image_verifier_finish(&verifier), input->path, header, input->size) &&
           kw_manifest_accept(manifest, input->path) &&
           (output == NULL || kw_image_output_publish(output));
}

bool kw_verify(const kw_options *options)
{
    kw_image_key key = {0};
    kw_input input;
    kw_manifest manifest;
    kw_image_output output = KW_NO_OUTPUT;
    kw_image_hash hash = kw_digest_new();
    bool done =
        kw_input_open(&input, options->in) && kw_image_key_load_public(&key, options->key) &&
        check(options, &key, &input, &hash, options->out != NULL ? &output : NULL, &manifest);

    if (done) {
        printf("Verified %s: %" PRIu64 " bytes of payload.\n", options->in,
               input.size - KW_IMAGE_PREFIX_SIZE);
        kw_manifest_print(&manifest, false);
    }
    kw_digest_free(&hash);
    kw_image_output_close(&output);
    kw_input_close(&input);
    kw_image_key_free(&key);
    return done;
}
