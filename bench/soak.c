/*
 * The application of bench/soak.py: signs with an Ed25519 key until its input closes. It answers
 * each line of input with its counts of right signatures, failures and wrong signatures.
 */
#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define THREADS 4
#define MESSAGES 251
#define SIGNATURE_SIZE 64

static EVP_PKEY *key;
/* Ed25519 is deterministic, so a signature that was verified once is the only right one. */
static unsigned char expected[MESSAGES][SIGNATURE_SIZE];
static atomic_ulong next, right, failed, wrong;
static atomic_bool stopping;

static bool sign(unsigned char message, unsigned char signature[SIGNATURE_SIZE])
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    size_t size = SIGNATURE_SIZE;
    bool done = EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
                EVP_DigestSign(context, signature, &size, &message, 1) == 1;

    EVP_MD_CTX_free(context);
    return done;
}

static bool learn(unsigned char message)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool valid = sign(message, expected[message]) &&
                 EVP_DigestVerifyInit(context, NULL, NULL, NULL, key) == 1 &&
                 EVP_DigestVerify(context, expected[message], SIGNATURE_SIZE, &message, 1) == 1;

    EVP_MD_CTX_free(context);
    return valid;
}

static void *work([[maybe_unused]] void *unused)
{
    unsigned char signature[SIGNATURE_SIZE];

    while (!stopping) {
        unsigned char message = next++ % MESSAGES;

        if (!sign(message, signature)) {
            failed++;
            ERR_clear_error();
            usleep(1000);
        } else if (memcmp(signature, expected[message], sizeof(signature)) == 0) {
            right++;
        } else {
            wrong++;
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    BIO *file = argc == 2 ? BIO_new_file(argv[1], "r") : NULL;
    char line[16];

    key = file != NULL ? PEM_read_bio_PrivateKey(file, NULL, NULL, NULL) : NULL;
    BIO_free(file);
    for (unsigned char message = 0; message < MESSAGES; message++) {
        if (key == NULL || !learn(message)) {
            ERR_print_errors_fp(stderr);
            return EXIT_FAILURE;
        }
    }
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, work, NULL) != 0)
            return EXIT_FAILURE;
    }
    while (fgets(line, sizeof(line), stdin) != NULL) {
        printf("%lu %lu %lu\n", (unsigned long)right, (unsigned long)failed, (unsigned long)wrong);
        fflush(stdout);
    }
    stopping = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    EVP_PKEY_free(key);
    return EXIT_SUCCESS;
}
