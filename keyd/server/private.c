#include "server/private.h"

#include "server/session.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Time to finish a command and free the TPM's room, once the application has given up on us. */
#define GRACE_SECONDS 30

static void *leave_if_stuck([[maybe_unused]] void *unused)
{
    struct pollfd client = {.fd = STDIN_FILENO, .events = POLLRDHUP};

    while (poll(&client, 1, -1) <= 0)
        continue;
    sleep(GRACE_SECONDS);
    _exit(EXIT_FAILURE);
}

static kw_status read_settings(char **words, kw_settings *settings)
{
    /* Our client logs what we tell it. */
    kw_status status = kw_settings_set(settings, KW_SETTING_LOG, "none");

    settings->for_one_process = true;
    for (; status == KW_OK && *words != NULL; words++) {
        char *name = strndup(*words, strcspn(*words, "="));
        const char *value = strchr(*words, '=');
        kw_setting setting;

        status = name != NULL ? kw_setting_named(name, KW_READER_KEYD, &setting) : kw_fail_memory();
        if (status == KW_OK)
            status = kw_settings_set(settings, setting, value != NULL ? value + 1 : NULL);
        free(name);
    }
    return status;
}

kw_status kw_private_run(char **words)
{
    kw_settings settings = {0};
    kw_service service = {.log = {.program = "keyd", .target = "none"}};
    kw_channel channel = {.stream.socket = STDIN_FILENO};
    kw_peer peer = {0};
    kw_account *account = NULL;
    pthread_t watchdog;

    if (kw_peer_of_socket(STDIN_FILENO, &peer) != KW_OK)
        return kw_fail(KW_ERROR_INVALID, "--private is for the provider, which passes a socket");
    /* A session of our own also keeps Ctrl-C from stopping us with a key loaded. */
    if (daemon(1, 1) != 0)
        return kw_fail(KW_ERROR_INTERNAL, "cannot detach: %m");
    signal(SIGPIPE, SIG_IGN);
    if (pthread_create(&watchdog, NULL, leave_if_stuck, NULL) == 0)
        pthread_detach(watchdog);

    kw_status status = read_settings(words, &settings);
    if (status == KW_OK)
        status = kw_service_open(&settings, &service);
    if (status == KW_OK)
        status = kw_account_open(&peer, &account);
    if (status == KW_OK)
        kw_session_run(&service, &channel, &peer, account);
    else
        kw_session_refuse(&service, &channel, &peer, status);
    kw_account_close(account);
    kw_peer_free(&peer);
    kw_service_close(&service);
    kw_settings_free(&settings);
    return status;
}
