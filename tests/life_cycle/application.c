#include "application.h"

#include <dirent.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>
#include <string.h>
#include <unistd.h>

#define RESULT_LIMIT 512

static const unsigned char message[] = "a message";

void give_up(const char *what)
{
    fprintf(stderr, "expected %s\n", what);
    ERR_print_errors_fp(stderr);
    _exit(1);
}

OSSL_LIB_CTX *configured_context(const char *config)
{
    OSSL_LIB_CTX *library = OSSL_LIB_CTX_new();

    if (library != NULL && OSSL_LIB_CTX_load_config(library, config) == 1)
        return library;
    OSSL_LIB_CTX_free(library);
    return NULL;
}

EVP_PKEY *load_key(OSSL_LIB_CTX *library, const char *path)
{
    BIO *file = BIO_new_file(path, "r");

    expect(file != NULL, "a key file");
    EVP_PKEY *key = PEM_read_bio_PrivateKey_ex(file, NULL, NULL, NULL, library, NULL);
    BIO_free(file);
    return key;
}

bool signs(OSSL_LIB_CTX *library, EVP_PKEY *key, EVP_PKEY *twin)
{
    const char *digest = EVP_PKEY_is_a(twin, "ED25519") ? NULL : "SHA256";
    unsigned char signature[RESULT_LIMIT];
    size_t size = sizeof(signature);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    EVP_MD_CTX *judge = EVP_MD_CTX_new();
    bool done = EVP_DigestSignInit_ex(signer, NULL, digest, library, NULL, key, NULL) == 1 &&
                EVP_DigestSign(signer, signature, &size, message, sizeof(message)) == 1;

    if (done)
        expect(EVP_DigestVerifyInit_ex(judge, NULL, digest, NULL, NULL, twin, NULL) == 1 &&
                   EVP_DigestVerify(judge, signature, size, message, sizeof(message)) == 1,
               "a valid signature");
    EVP_MD_CTX_free(signer);
    EVP_MD_CTX_free(judge);
    return done;
}

bool decrypts(OSSL_LIB_CTX *library, EVP_PKEY *key, EVP_PKEY *twin)
{
    unsigned char sealed[RESULT_LIMIT];
    unsigned char opened[RESULT_LIMIT];
    size_t sealed_size = sizeof(sealed);
    size_t size = sizeof(opened);
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, twin, NULL);

    expect(EVP_PKEY_encrypt_init(context) == 1 &&
               EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_OAEP_PADDING) == 1 &&
               EVP_PKEY_encrypt(context, sealed, &sealed_size, message, sizeof(message)) == 1,
           "a ciphertext");
    EVP_PKEY_CTX_free(context);

    context = EVP_PKEY_CTX_new_from_pkey(library, key, NULL);
    bool done = context != NULL && EVP_PKEY_decrypt_init(context) == 1 &&
                EVP_PKEY_CTX_set_rsa_padding(context, RSA_PKCS1_OAEP_PADDING) == 1 &&
                EVP_PKEY_decrypt(context, opened, &size, sealed, sealed_size) == 1;
    EVP_PKEY_CTX_free(context);
    expect(!done || (size == sizeof(message) && !memcmp(opened, message, size)), "the plaintext");
    return done;
}

/* Agrees with the key's own public part. Returns the secret's size, or 0. */
static size_t derive(OSSL_LIB_CTX *library, EVP_PKEY *key, unsigned char secret[RESULT_LIMIT])
{
    size_t size = RESULT_LIMIT;
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(library, key, NULL);
    bool done = context != NULL && EVP_PKEY_derive_init(context) == 1 &&
                EVP_PKEY_derive_set_peer(context, key) == 1 &&
                EVP_PKEY_derive(context, secret, &size) == 1;

    EVP_PKEY_CTX_free(context);
    return done ? size : 0;
}

bool derives(OSSL_LIB_CTX *library, EVP_PKEY *key, EVP_PKEY *twin)
{
    unsigned char ours[RESULT_LIMIT];
    unsigned char theirs[RESULT_LIMIT];
    size_t size = derive(library, key, ours);

    expect(size == 0 || (derive(NULL, twin, theirs) == size && !memcmp(ours, theirs, size)),
           "the same shared secret");
    return size > 0;
}

long open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    long count = 0;

    expect(folder != NULL, "a list of descriptors");
    while (readdir(folder) != NULL)
        count++;
    closedir(folder);
    return count;
}
