/*
 * Usage: fetch SECONDS PORT 1.2|1.3 PATH SIZE. Gets a page of at least SIZE bytes from loopback,
 * each time over a new connection with a full handshake.
 */
#include "measure.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static SSL_CTX *context;
static struct sockaddr_in server = {.sin_family = AF_INET};
static char request[256];
static long page_size;

static void fetch(void)
{
    static char reply[65536];
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    SSL *tls = SSL_new(context);
    long total = 0;
    int on = 1;

    kw_expect(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) == 0 &&
                  connect(connection, (struct sockaddr *)&server, sizeof(server)) == 0,
              "a connection");
    kw_expect(tls != NULL && SSL_set_fd(tls, connection) == 1 && SSL_connect(tls) == 1,
              "a handshake");
    kw_expect(SSL_write(tls, request, (int)strlen(request)) > 0, "to send the request");
    for (int size; (size = SSL_read(tls, reply, sizeof(reply))) > 0; total += size)
        kw_expect(total > 0 || memmem(reply, (size_t)size, " 200 ", 5) != NULL, "status 200");
    kw_expect(total > page_size, "the whole page");
    SSL_free(tls);
    close(connection);
}

int main(int argc, char **argv)
{
    kw_expect(argc == 6, "SECONDS PORT 1.2|1.3 PATH SIZE");
    server.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    server.sin_port = htons((uint16_t)strtol(argv[2], NULL, 10));
    snprintf(request, sizeof(request), "GET %s HTTP/1.0\r\n\r\n", argv[4]);
    page_size = strtol(argv[5], NULL, 10);

    int version = strcmp(argv[3], "1.2") == 0 ? TLS1_2_VERSION : TLS1_3_VERSION;
    context = SSL_CTX_new(TLS_client_method());
    kw_expect(context != NULL && SSL_CTX_set_min_proto_version(context, version) == 1 &&
                  SSL_CTX_set_max_proto_version(context, version) == 1 &&
                  SSL_CTX_set1_groups_list(context, "X25519:P-256") == 1,
              "a TLS client");
    kw_measure(fetch, argv[1]);
    SSL_CTX_free(context);
    return 0;
}
