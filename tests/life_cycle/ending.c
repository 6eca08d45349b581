/*
 * ending HOW KEY TWIN
 *
 * Signs with a key, and then ends in one of the ways in the table below.
 */
#include "application.h"

#include <openssl/err.h>
#include <openssl/provider.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define THREADS 4

static const char *path;
static EVP_PKEY *key;
static EVP_PKEY *twin;
static pthread_barrier_t all_signed;

static void load_and_sign(void)
{
    key = load_key(NULL, path);
    expect(key != NULL && signs(NULL, key, twin), "a signature");
}

static void free_keys(void)
{
    EVP_PKEY_free(key);
    EVP_PKEY_free(twin);
    key = twin = NULL;
}

static void freed(void)
{
    load_and_sign();
    free_keys();
}

/* Handlers run in reverse, so this one runs after any that the provider has registered. */
static void freed_at_exit(void)
{
    expect(atexit(free_keys) == 0, "an exit handler");
    load_and_sign();
}

static void freed_before_cleanup(void)
{
    freed();
    OPENSSL_cleanup();
}

static void *sign_once([[maybe_unused]] void *unused)
{
    expect(signs(NULL, key, twin), "a signature in a thread");
    return NULL;
}

static void *sign_and_stay(void *unused)
{
    sign_once(unused);
    pthread_barrier_wait(&all_signed);
    pause();
    return NULL;
}

static void threads_alive(void)
{
    pthread_t thread;

    load_and_sign();
    pthread_barrier_init(&all_signed, NULL, THREADS + 1);
    for (int i = 0; i < THREADS; i++)
        expect(pthread_create(&thread, NULL, sign_and_stay, NULL) == 0, "a thread");
    pthread_barrier_wait(&all_signed);
}

static void threads_ended(void)
{
    pthread_t threads[THREADS];

    load_and_sign();
    for (int i = 0; i < THREADS; i++)
        expect(pthread_create(&threads[i], NULL, sign_once, NULL) == 0, "a thread");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    free_keys();
}

/* For a config that gives the provider its settings and leaves it inactive. */
static void unloaded(void)
{
    for (int turn = 0; turn < 3; turn++) {
        OSSL_PROVIDER *provider = OSSL_PROVIDER_load(NULL, "keyward");

        expect(provider != NULL, "the provider");
        load_and_sign();
        EVP_PKEY_free(key);
        expect(OSSL_PROVIDER_unload(provider), "the provider to unload");
        expect(!OSSL_PROVIDER_available(NULL, "keyward"), "the provider to be gone");
        key = load_key(NULL, path);
        expect(key == NULL, "no key without the provider");
        ERR_clear_error();
        expect(signs(NULL, twin, twin), "ordinary keys to work on");
    }
    free_keys();
}

static void unloaded_before_free(void)
{
    OSSL_PROVIDER *provider = OSSL_PROVIDER_load(NULL, "keyward");

    load_and_sign();
    expect(OSSL_PROVIDER_unload(provider), "the provider to unload");
    expect(!OSSL_PROVIDER_available(NULL, "keyward"), "the provider to be gone");
    /* OpenSSL decides whether the key still signs. If it does, the signature must be valid. */
    signs(NULL, key, twin);
    free_keys();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } endings[] = {
        {"freed", freed},
        {"unfreed", load_and_sign},
        {"freed-at-exit", freed_at_exit},
        {"freed-before-cleanup", freed_before_cleanup},
        {"threads-alive", threads_alive},
        {"threads-ended", threads_ended},
        {"unloaded", unloaded},
        {"unloaded-before-free", unloaded_before_free},
    };

    expect(argc == 4, "HOW KEY TWIN");
    path = argv[2];
    twin = load_key(NULL, argv[3]);
    expect(twin != NULL, "an ordinary key");
    for (size_t i = 0; i < sizeof(endings) / sizeof(endings[0]); i++) {
        if (!strcmp(argv[1], endings[i].name)) {
            endings[i].run();
            return 0;
        }
    }
    give_up("a known ending");
}
