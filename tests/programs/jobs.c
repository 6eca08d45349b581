#include "jobs.h"

#include <openssl/pem.h>
#include <poll.h>
#include <stdlib.h>

static EVP_PKEY *key;

void load_key(const char *path)
{
    BIO *file = BIO_new_file(path, "r");

    key = file != NULL ? PEM_read_bio_PrivateKey(file, NULL, NULL, NULL) : NULL;
    BIO_free(file);
    if (key == NULL)
        exit(EXIT_FAILURE);
}

EVP_PKEY *generate_key(void)
{
    EVP_PKEY *before = key;

    key = EVP_PKEY_is_a(before, "ED25519")
              ? EVP_PKEY_Q_keygen(NULL, "provider=keyward", "ED25519")
              : EVP_PKEY_Q_keygen(NULL, "provider=keyward", "EC", "P-256");
    return before;
}

bool save_key(void)
{
    BIO *memory = BIO_new(BIO_s_mem());
    bool saved = PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL) == 1;

    BIO_free(memory);
    return saved;
}

bool sign_message(const void *message, size_t length)
{
    unsigned char signature[1024];
    size_t size = sizeof(signature);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    EVP_MD_CTX *verifier = EVP_MD_CTX_new();
    bool done = EVP_DigestSignInit(signer, NULL, NULL, NULL, key) == 1 &&
                EVP_DigestSign(signer, signature, &size, message, length) == 1;

    /* A signature may fail, but never be another job's. */
    if (done && (EVP_DigestVerifyInit(verifier, NULL, NULL, NULL, key) != 1 ||
                 EVP_DigestVerify(verifier, signature, size, message, length) != 1))
        abort();
    EVP_MD_CTX_free(signer);
    EVP_MD_CTX_free(verifier);
    return done;
}

bool sign_and_verify(int number)
{
    return sign_message(&number, sizeof(number));
}

static int run(void *number)
{
    return sign_and_verify(*(int *)number);
}

static bool advance(job *self)
{
    return ASYNC_start_job(&self->paused, self->wait, &self->valid, run, &self->number,
                           sizeof(self->number)) == ASYNC_PAUSE;
}

bool start_job(job *self, int number)
{
    *self = (job){.number = number, .wait = ASYNC_WAIT_CTX_new()};
    return advance(self);
}

/* False if no job is paused. */
static bool resume_some(job *jobs, int count)
{
    struct pollfd events[MOST_JOBS];
    int paused = 0;

    for (int i = 0; i < count; i++) {
        size_t one = 0;

        events[i] = (struct pollfd){.fd = -1, .events = POLLIN};
        if (jobs[i].paused != NULL)
            paused += ASYNC_WAIT_CTX_get_all_fds(jobs[i].wait, &events[i].fd, &one);
    }
    if (paused > 0)
        poll(events, (nfds_t)count, -1);
    for (int i = 0; i < count; i++) {
        if (events[i].revents != 0)
            advance(&jobs[i]);
    }
    return paused > 0;
}

int finish_jobs(job *jobs, int count)
{
    int valid = 0;

    while (resume_some(jobs, count))
        continue;
    for (int i = 0; i < count; i++) {
        valid += jobs[i].valid;
        ASYNC_WAIT_CTX_free(jobs[i].wait);
    }
    return valid;
}
