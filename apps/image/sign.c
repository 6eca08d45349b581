#include "sign.h"

#include "complain.h"
#include "digest.h"
#include "key.h"
#include "pass.h"
#include "signature.h"

#include <inttypes.h>
#include <stdio.h>

/* Copies the payload into the output on the way. */
static bool find_top(const kw_pass *pass, kw_image_header *header, const kw_image_trusted_key *key,
                     uint8_t *digest)
{
    kw_image_hash hash = kw_digest_new();
    kw_image_tree tree;
    bool done = kw_image_hash_key(&hash, header->hash, key->der, key->der_size, header->key_hash) ||
                kw_complain_crypto("OpenSSL cannot compute %s", kw_digest_name(header->hash));

    kw_image_tree_begin(&tree, &hash, header);
    done = done && kw_pass_run(pass, &tree) && kw_input_check_unchanged(pass->input) &&
           (kw_image_tree_finish(&tree, digest) ||
            kw_complain_crypto("cannot hash %s", pass->input->path));
    kw_digest_free(&hash);
    return done;
}

static bool write_image(const kw_options *options, const kw_image_key *key, const kw_input *input,
                        const kw_image_output *output)
{
    kw_image_header header = {
        .version = KW_IMAGE_VERSION,
        .hash = options->hash,
        .scheme = key->public.scheme,
        .signature_size = (uint16_t)key->public.signature_size,
        .block_size = options->block_size,
        .length = input->size,
    };
    kw_pass pass = {&header, input, 0, output, KW_IMAGE_PREFIX_SIZE, options->threads};
    uint8_t prefix[KW_IMAGE_PREFIX_SIZE] = {0};
    uint8_t *signature = prefix + KW_IMAGE_HEADER_SIZE;
    uint8_t top[KW_IMAGE_LONGEST_DIGEST];

    if (!find_top(&pass, &header, &key->public, top))
        return false;
    if (!kw_signature_make(key->private, header.hash, top, signature))
        return kw_complain_crypto("cannot sign with %s", options->key);
    /* A faulty signature would stop a machine from booting, and can reveal an RSA key. */
    if (!kw_signature_check(key->public.state, header.hash, top, signature))
        return kw_complain("%s made a signature that its public key refuses", options->key);
    kw_image_header_write(&header, prefix);
    return kw_image_output_write(output, 0, prefix, sizeof(prefix));
}

bool kw_sign_check_input(const kw_options *options, const char *option, const kw_input *input)
{
    return !kw_names_file(options->key, &input->facts) ||
           kw_complain("--%s is the key itself, which the image would then give away", option);
}

bool kw_sign_input(const kw_options *options, const kw_input *input)
{
    kw_image_key key = {0};
    kw_image_output output = KW_NO_OUTPUT;
    bool done = kw_image_output_open(&output, options->out, KW_IMAGE_PREFIX_SIZE + input->size,
                                     input, options->key) &&
                kw_image_key_load_private(&key, options->key) &&
                write_image(options, &key, input, &output) && kw_image_output_publish(&output);

    if (done)
        printf("Wrote %s: %" PRIu64 " bytes of payload, signed.\n", options->out, input->size);
    kw_image_output_close(&output);
    kw_image_key_free(&key);
    return done;
}

bool kw_sign(const kw_options *options)
{
    kw_input input;
    bool done = kw_input_open(&input, options->in) && kw_sign_check_input(options, "in", &input) &&
                kw_sign_input(options, &input);

    kw_input_close(&input);
    return done;
}
