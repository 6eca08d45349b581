#include "server.h"

#include "stats.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <unistd.h>

#define STACK_SIZE ((size_t)512 * 1024)
#define DRAIN_SECONDS 3
#define ACCEPT_PAUSE_MS 100
/* For the listener, the root, the log, a device, and a client that is being refused. */
#define SPARE_DESCRIPTORS 64

typedef struct client {
    LIST_ENTRY(client) link;
    kw_service *service;
    int socket;
    struct ucred peer;
} client;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t left = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, client) clients = LIST_HEAD_INITIALIZER(clients);
static _Atomic size_t client_count;

static void enlist(client *self)
{
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&clients, self, link);
    client_count++;
    kw_stats_add(KW_STAT_CONNECTIONS_OPEN, 1);
    pthread_mutex_unlock(&lock);
}

static void dismiss(client *self)
{
    pthread_mutex_lock(&lock);
    LIST_REMOVE(self, link);
    client_count--;
    kw_stats_add(KW_STAT_CONNECTIONS_OPEN, -1);
    close(self->socket);
    free(self);
    pthread_cond_signal(&left);
    pthread_mutex_unlock(&lock);
}

static void *serve(void *argument)
{
    client *self = argument;

    kw_stats_add(KW_STAT_CONNECTIONS_ACCEPTED, 1);
    kw_session_run(self->service, self->socket, &self->peer);
    /* Now rather than at the thread's exit, which could overlap with libcrypto's own clean-up. */
    OPENSSL_thread_stop();
    dismiss(self);
    return NULL;
}

static kw_status start_thread(client *self)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&thread, &attributes, serve, self);
    pthread_attr_destroy(&attributes);
    errno = error;
    return error == 0 ? KW_OK : kw_fail(KW_ERROR_LIMIT, "keyd cannot start another thread: %m");
}

static void admit(kw_service *service, int socket, size_t limit)
{
    client *self = malloc(sizeof(*self));

    if (self == NULL) {
        close(socket);
        return;
    }
    *self = (client){.service = service, .socket = socket};
    enlist(self);

    kw_status status = kw_access_check(&service->access, socket, &self->peer);
    if (status == KW_OK && client_count > limit)
        status = kw_fail(KW_ERROR_LIMIT, "keyd is at its limit of %zu connections", limit);
    if (status == KW_OK)
        status = start_thread(self);
    if (status != KW_OK) {
        kw_session_refuse(service, socket, status);
        dismiss(self);
    }
}

/* Raises the limit on descriptors as far as we may, and returns how many clients fit. */
static size_t make_room(void)
{
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
        files = raised;
    if (files.rlim_cur >= KW_CONNECTION_LIMIT + SPARE_DESCRIPTORS)
        return KW_CONNECTION_LIMIT;
    return files.rlim_cur / 2 > SPARE_DESCRIPTORS ? files.rlim_cur - SPARE_DESCRIPTORS
                                                  : files.rlim_cur / 2;
}

void kw_server_run(kw_service *service, int listener, int stop)
{
    struct pollfd events[] = {{.fd = stop, .events = POLLIN}, {.fd = listener, .events = POLLIN}};
    size_t limit = make_room();

    while (poll(events, KW_COUNT(events), -1) < 0 || events[0].revents == 0) {
        int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

        if (socket >= 0) {
            admit(service, socket, limit);
        } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            kw_error_set("cannot accept a connection: %m");
            kw_log_write(&service->log, kw_error_message());
            poll(events, 1, ACCEPT_PAUSE_MS);
        }
    }
}

bool kw_server_drain(void)
{
    struct timespec until;
    int error = 0;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += DRAIN_SECONDS;
    pthread_mutex_lock(&lock);
    for (client *each = LIST_FIRST(&clients); each != NULL; each = LIST_NEXT(each, link))
        shutdown(each->socket, SHUT_RD);
    while (client_count > 0 && error == 0)
        error = pthread_cond_clockwait(&left, &lock, CLOCK_MONOTONIC, &until);
    pthread_mutex_unlock(&lock);
    return error == 0;
}
