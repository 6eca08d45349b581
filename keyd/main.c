/* keyd: holds private keys for other processes. */
#include "listener.h"
#include "private.h"
#include "server.h"
#include "systemd.h"

#include "core/config.h"
#include "core/crypto.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXIT_USAGE 2

static const char usage[] =
    "Usage: keyd --config FILE\n"
    "\n"
    "Holds private keys for applications that use Keyward's `ipc` backend. Runs in the\n"
    "foreground until SIGTERM or SIGINT. `keyward init DIR` writes a config, DIR/keyd.conf:\n"
    "\n"
    "  backend = inproc            where keyd keeps the keys: inproc, tpm or smm\n"
    "  root = DIR/keyd.root        the secret that opens their slots\n"
    "  socket = DIR/keyd.sock      where to listen\n"
    "  allow = www-data, @ssl-cert who is served, besides root and keyd's own user\n";

/* Comes before any secret is read. It stops ptrace and /proc/PID/mem even for our own user. */
static kw_status shut_out_debuggers(void)
{
    struct rlimit no_core = {0, 0};

    if (prctl(PR_SET_DUMPABLE, 0) != 0 || setrlimit(RLIMIT_CORE, &no_core) != 0)
        return kw_fail(KW_ERROR_INTERNAL, "cannot turn off dumps and tracing: %m");
    return KW_OK;
}

/* Gives a descriptor that becomes readable when we are asked to stop. */
static kw_status catch_signals(int *stop)
{
    sigset_t signals;

    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    *stop = signalfd(-1, &signals, SFD_CLOEXEC);
    return *stop >= 0 ? KW_OK : kw_fail(KW_ERROR_INTERNAL, "cannot catch signals: %m");
}

static void warn_of_exposed_root(const char *path)
{
    struct stat facts;

    if (path != NULL && stat(path, &facts) == 0 && (facts.st_mode & (S_IRGRP | S_IROTH)) != 0)
        fprintf(stderr,
                "keyd: warning: other users can read %s, and with it every key sealed to it; "
                "run `chmod 600` on it\n",
                path);
}

/* A wrong setting should stop us now. A device that is away may come back, so we wait for it. */
static kw_status describe_holder(kw_backend *backend, char text[KW_HOLDER_TEXT_SIZE])
{
    kw_holder holder;
    kw_status status = kw_backend_describe(backend, &holder);

    if (status == KW_OK)
        kw_holder_text(&holder, text);
    if (status != KW_ERROR_UNAVAILABLE)
        return status;
    fprintf(stderr, "keyd: warning: %s\n", kw_error_message());
    return KW_OK;
}

static kw_status serve(kw_service *service, const char *path)
{
    char holder[KW_HOLDER_TEXT_SIZE] = "a holder that is away";
    kw_listener listener;
    int stop = -1;
    kw_status status = catch_signals(&stop);

    if (status == KW_OK)
        status = describe_holder(service->backend, holder);
    if (status == KW_OK)
        status = kw_listener_open(path, &listener);
    if (status != KW_OK)
        return status;
    fprintf(stderr, "keyd: listening on %s, for keys sealed to %s\n", path, holder);
    kw_systemd_notify("READY=1");
    kw_server_run(service, listener.socket, stop);
    kw_listener_close(&listener);
    /* Threads that still run are using what an orderly exit would free. */
    if (!kw_server_drain())
        _exit(EXIT_SUCCESS);
    return KW_OK;
}

static kw_status run_shared(const char *config)
{
    kw_settings settings = {0};
    kw_service service = {0};
    kw_status status = kw_config_read_keyd(config, &settings);

    if (status == KW_OK)
        status = kw_service_open(&settings, &service);
    if (status == KW_OK) {
        warn_of_exposed_root(kw_settings_get(&settings, KW_SETTING_ROOT));
        status = serve(&service, kw_settings_get(&settings, KW_SETTING_SOCKET));
    }
    kw_service_close(&service);
    kw_settings_free(&settings);
    return status;
}

/* With no config, `settings` are those of a private keyd. */
static int run(const char *config, char **settings)
{
    kw_status status = shut_out_debuggers();

    /* OPENSSL_CONF may well activate the provider, and is none of our business. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    if (status == KW_OK)
        status = kw_crypto_start();
    if (status == KW_OK)
        status = config != NULL ? run_shared(config) : kw_private_run(settings);
    if (status == KW_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "keyd: %s\n", kw_error_message());
    return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    const char *config = NULL;
    int option;

    if (argc > 1 && strcmp(argv[1], "--private") == 0)
        return run(NULL, argv + 2);
    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 'c')
        config = optarg;
    if (option == 'h' || option == 'V') {
        fputs(option == 'h' ? usage : "keyd " KW_VERSION "\n", stdout);
        return EXIT_SUCCESS;
    }
    if (option != -1 || config == NULL || optind != argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    return run(config, NULL);
}
