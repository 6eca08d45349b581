/* The software holder, through the backend interface. */
#include "unit.h"

#include "backends/backend.h"
#include "core/crypto/context.h"
#include "core/crypto/encoding.h"
#include "core/crypto/software.h"

#include <openssl/err.h>
#include <openssl/rsa.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static uint8_t *message;
static size_t page_size;
static volatile sig_atomic_t changes;

/* Stands for another thread: it strikes when a reader has passed the first page. */
static void change_message([[maybe_unused]] int signal)
{
    message[0] ^= 1;
    changes++;
    mprotect(message + page_size, page_size, PROT_READ);
}

static kw_buffer sign(kw_key *key)
{
    kw_request request = {.operation = KW_SIGN, .input = {message, 3 * page_size}};
    kw_buffer signature = {0};

    assert_ok(kw_key_operate(key, &request, &signature));
    return signature;
}

/* The nonce of one message in the signature of another would give the key away. */
START_TEST(ed25519_signs_one_message_even_if_it_changes_meanwhile)
{
    kw_key_spec spec = {.type = kw_key_type_named("ed25519")};
    kw_backend *backend = NULL;
    kw_buffer public_key = {0};
    kw_key *key = NULL;

    page_size = (size_t)getpagesize();
    message = mmap(NULL, 3 * page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ok(kw_backend_open("inproc", &(kw_settings){0}, &backend));
    assert_ok(kw_backend_generate(backend, &spec, &(kw_key_terms){0}, &key, &public_key));

    kw_buffer before = sign(key);
    ck_assert_int_eq(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = change_message}, NULL),
                     0);
    ck_assert_int_eq(mprotect(message + page_size, page_size, PROT_NONE), 0);
    kw_buffer during = sign(key);
    kw_buffer after = sign(key);

    ck_assert_int_eq(changes, 1);
    ck_assert(!kw_span_equal(kw_buffer_span(&before), kw_buffer_span(&after)));
    ck_assert(kw_span_equal(kw_buffer_span(&during), kw_buffer_span(&before)) ||
              kw_span_equal(kw_buffer_span(&during), kw_buffer_span(&after)));
    kw_buffer_free(&before);
    kw_buffer_free(&during);
    kw_buffer_free(&after);
    kw_buffer_free(&public_key);
    kw_key_unload(key);
    kw_backend_close(backend);
}
END_TEST

START_TEST(a_full_locked_heap_is_not_a_bad_key)
{
    EVP_PKEY *key = EVP_RSA_gen(2048);
    kw_buffer der = {0};

    assert_ok(kw_crypto_encode_private(key, &der));
    EVP_PKEY_free(key);
    ck_assert_int_ne(CRYPTO_secure_malloc_init(1 << 16, 32), 0);
    while (OPENSSL_secure_malloc(32) != NULL)
        continue;
    assert_fails(kw_crypto_decode_private(kw_buffer_span(&der), &key), KW_ERROR_INTERNAL,
                 "out of memory");
    assert_fails(kw_crypto_decode_private(BYTES("junk"), &key), KW_ERROR_INVALID, "PKCS#8");
    kw_buffer_free(&der);
}
END_TEST

static void *decrypt_without_memory(void *key)
{
    static const uint8_t ciphertext[256] = {1};
    kw_request request = {.operation = KW_DECRYPT,
                          .padding = KW_PADDING_OAEP,
                          .input = {ciphertext, sizeof(ciphertext)}};
    const kw_key_type type = {.family = KW_FAMILY_RSA};
    kw_buffer result = {0};
    void *room = OPENSSL_secure_malloc(1 << 15);

    while (OPENSSL_secure_malloc(32) != NULL)
        continue;
    for (int stale_errors = 0; stale_errors < 2; stale_errors++) {
        assert_fails(kw_software_operate(key, &type, NULL, &request, &result), KW_ERROR_INTERNAL,
                     "out of memory");
        ERR_raise(ERR_LIB_USER, 1);
    }
    OPENSSL_secure_free(room);
    assert_fails(kw_software_operate(key, &type, NULL, &request, &result), KW_ERROR_DECRYPT,
                 "decryption failed");
    kw_buffer_free(&result);
    return NULL;
}

/* A new thread, as each connection to keyd has, needs locked memory for its random numbers. */
START_TEST(a_full_locked_heap_is_not_bad_padding)
{
    EVP_PKEY *key = EVP_PKEY_Q_keygen(kw_crypto_context(), NULL, "RSA", (size_t)2048);
    pthread_t thread;

    ck_assert_int_ne(CRYPTO_secure_malloc_init(1 << 16, 32), 0);
    ck_assert_int_eq(pthread_create(&thread, NULL, decrypt_without_memory, key), 0);
    pthread_join(thread, NULL);
    EVP_PKEY_free(key);
}
END_TEST

void add_inproc_tests(TCase *tests)
{
    tcase_add_test(tests, ed25519_signs_one_message_even_if_it_changes_meanwhile);
    tcase_add_test(tests, a_full_locked_heap_is_not_a_bad_key);
    tcase_add_test(tests, a_full_locked_heap_is_not_bad_padding);
}
