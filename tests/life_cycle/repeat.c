/*
 * repeat CONFIG KEY TWIN < COMMANDS
 *
 * A command is "ACTION COUNT". Its answer is the number of live heap blocks and of descriptors.
 *
 *   context  makes a library context, signs with the key in it, and frees both
 *   load     loads and frees the key in one lasting context
 *   hold     loads the key there, and keeps it until the end
 */
#include "application.h"
#include "heap.h"

#include <openssl/conf.h>
#include <openssl/decoder.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#define HELD_LIMIT 1024
#define LOADS_PER_SIGNATURE 100

static const char *config;
static const char *path;
static EVP_PKEY *twin;

/* Setting a decoder up costs OpenSSL 3.0 more than a load does, so one serves for all. */
static struct {
    OSSL_LIB_CTX *library;
    OSSL_DECODER_CTX *decoder;
    unsigned char *der;
    long size;
    EVP_PKEY *decoded;
    EVP_PKEY *held[HELD_LIMIT];
    size_t held_count;
} lasting;

static void use_context(void)
{
    OSSL_LIB_CTX *library = configured_context(config);

    expect(library != NULL, "a library context");
    EVP_PKEY *key = load_key(library, path);
    expect(key != NULL && signs(library, key, twin), "a signature");
    EVP_PKEY_free(key);
    OSSL_LIB_CTX_free(library);
    /* OpenSSL keeps a record of each config section that it has read, whatever the providers. */
    CONF_modules_finish();
}

static void start_lasting(void)
{
    BIO *file = BIO_new_file(path, "r");

    expect(file != NULL && PEM_bytes_read_bio(&lasting.der, &lasting.size, NULL,
                                              "KEYWARD PRIVATE KEY", file, NULL, NULL),
           "a key file");
    BIO_free(file);
    lasting.library = configured_context(config);
    expect(lasting.library != NULL, "a library context");
    lasting.decoder =
        OSSL_DECODER_CTX_new_for_pkey(&lasting.decoded, "DER", "keyward",
                                      EVP_PKEY_get0_type_name(twin), 0, lasting.library, NULL);
}

static EVP_PKEY *load_again(long turn)
{
    if (lasting.library == NULL)
        start_lasting();
    const unsigned char *der = lasting.der;
    size_t size = (size_t)lasting.size;

    lasting.decoded = NULL;
    expect(OSSL_DECODER_from_data(lasting.decoder, &der, &size) && lasting.decoded, "a key");
    if (turn % LOADS_PER_SIGNATURE == 0)
        expect(signs(lasting.library, lasting.decoded, twin), "a signature");
    return lasting.decoded;
}

static void act(const char *action, long turn)
{
    if (!strcmp(action, "load")) {
        EVP_PKEY_free(load_again(turn));
    } else if (!strcmp(action, "hold")) {
        expect(lasting.held_count < HELD_LIMIT, "fewer keys");
        lasting.held[lasting.held_count++] = load_again(turn);
    } else {
        expect(!strcmp(action, "context"), "a known action");
        use_context();
    }
}

int main(int argc, char **argv)
{
    char line[64];

    expect(argc == 4, "CONFIG KEY TWIN");
    config = argv[1];
    path = argv[2];
    twin = load_key(NULL, argv[3]);
    expect(twin != NULL, "an ordinary key");
    setvbuf(stdout, NULL, _IONBF, 0);
    while (fgets(line, sizeof(line), stdin) != NULL) {
        char *rest = line;
        const char *action = strsep(&rest, " ");
        long count = rest != NULL ? strtol(rest, NULL, 10) : 0;

        for (long turn = 0; turn < count; turn++)
            act(action, turn);
        printf("%ld %ld\n", heap_blocks(), open_descriptors());
    }
    while (lasting.held_count > 0)
        EVP_PKEY_free(lasting.held[--lasting.held_count]);
    OSSL_DECODER_CTX_free(lasting.decoder);
    OSSL_LIB_CTX_free(lasting.library);
    OPENSSL_free(lasting.der);
    EVP_PKEY_free(twin);
    return 0;
}
