/* Usage: cross SECONDS getpid|open|ping [SOCKET]. Crosses to the kernel or to keyd, and back. */
#include "measure.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* Messages of docs/reference/protocol.md, in octal. */
static const char hello[] = "\0\0\0\043\243\142op\145hello\156oldest_version\1\147version\1";
static const char ping[] = "\0\0\0\011\241\142op\144ping";
static const char ok[] = "\142op\142ok";

static int keyd;

static void get_pid(void)
{
    syscall(SYS_getpid);
}

static void open_and_close(void)
{
    kw_expect(close(open("/dev/null", O_RDONLY)) == 0, "/dev/null");
}

static void ask(const char *request, size_t size)
{
    char reply[256];

    kw_expect(write(keyd, request, size) == (ssize_t)size, "to reach keyd");
    ssize_t got = read(keyd, reply, sizeof(reply));
    kw_expect(got > 0 && memmem(reply, (size_t)got, ok, strlen(ok)) != NULL, "keyd's ok");
}

static void ping_keyd(void)
{
    ask(ping, sizeof(ping) - 1);
}

static void greet(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    keyd = socket(AF_UNIX, SOCK_STREAM, 0);
    kw_expect(connect(keyd, (struct sockaddr *)&address, sizeof(address)) == 0, "keyd's socket");
    ask(hello, sizeof(hello) - 1);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[2], "getpid") == 0) {
        kw_measure(get_pid, argv[1]);
    } else if (argc == 3 && strcmp(argv[2], "open") == 0) {
        kw_measure(open_and_close, argv[1]);
    } else {
        kw_expect(argc == 4 && strcmp(argv[2], "ping") == 0, "SECONDS getpid|open|ping [SOCKET]");
        greet(argv[3]);
        kw_measure(ping_keyd, argv[1]);
    }
    return 0;
}
