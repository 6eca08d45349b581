/*
 * Usage: abandon KEY JOBS
 *
 * Starts async jobs that sign, and gives up on each that pauses, as a server does whose client has
 * left. Then starts as many at once and finishes them. Prints how many paused in each round.
 */
#include <openssl/async.h>
#include <openssl/pem.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_JOBS 200

static EVP_PKEY *key;

static int sign_and_verify(void *number)
{
    unsigned char signature[1024];
    size_t size = sizeof(signature);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    EVP_MD_CTX *verifier = EVP_MD_CTX_new();
    int valid = EVP_DigestSignInit(signer, NULL, NULL, NULL, key) == 1 &&
                EVP_DigestSign(signer, signature, &size, number, sizeof(int)) == 1 &&
                EVP_DigestVerifyInit(verifier, NULL, NULL, NULL, key) == 1 &&
                EVP_DigestVerify(verifier, signature, size, number, sizeof(int)) == 1;

    EVP_MD_CTX_free(signer);
    EVP_MD_CTX_free(verifier);
    return valid;
}

/* True if the job has paused. Exits if it has ended without a valid signature. */
static bool advance(ASYNC_JOB **job, ASYNC_WAIT_CTX *wait, int number)
{
    int valid = 0;
    int outcome = ASYNC_start_job(job, wait, &valid, sign_and_verify, &number, sizeof(number));

    if (outcome != ASYNC_PAUSE && (outcome != ASYNC_FINISH || !valid))
        exit(EXIT_FAILURE);
    return outcome == ASYNC_PAUSE;
}

static void finish(ASYNC_JOB **jobs, ASYNC_WAIT_CTX **waits, int count)
{
    struct pollfd events[MOST_JOBS];

    for (int left = count; left > 0;) {
        for (int i = 0; i < count; i++) {
            size_t one = 0;
            events[i] = (struct pollfd){.fd = -1, .events = POLLIN};
            if (jobs[i] != NULL)
                ASYNC_WAIT_CTX_get_all_fds(waits[i], &events[i].fd, &one);
        }
        poll(events, (nfds_t)count, -1);
        for (int i = 0; i < count; i++)
            left -= events[i].revents != 0 && !advance(&jobs[i], waits[i], i);
    }
}

int main(int argc, char **argv)
{
    ASYNC_JOB *jobs[MOST_JOBS] = {NULL};
    ASYNC_WAIT_CTX *waits[MOST_JOBS];
    BIO *file = argc == 3 ? BIO_new_file(argv[1], "r") : NULL;
    int count = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    int abandoned = 0;
    int paused = 0;

    key = file != NULL ? PEM_read_bio_PrivateKey(file, NULL, NULL, NULL) : NULL;
    if (key == NULL || count < 1 || count > MOST_JOBS)
        return EXIT_FAILURE;
    for (int i = 0; i < count; i++) {
        ASYNC_JOB *job = NULL;
        ASYNC_WAIT_CTX *wait = ASYNC_WAIT_CTX_new();

        abandoned += advance(&job, wait, -i);
        ASYNC_WAIT_CTX_free(wait);
    }
    for (int i = 0; i < count; i++) {
        waits[i] = ASYNC_WAIT_CTX_new();
        paused += advance(&jobs[i], waits[i], i);
    }
    printf("%d %d\n", abandoned, paused);
    /* A call outside any job must not wait for those that are paused. */
    if (paused != count || !sign_and_verify(&count))
        return EXIT_FAILURE;
    finish(jobs, waits, count);
    return EXIT_SUCCESS;
}
