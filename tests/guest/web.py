"""A TLS client on the guest's loopback, without the provider."""

import socket
import ssl


def get(port, certificate, version, ciphers=None):
    """Trusts one certificate alone. Gives the version, the cipher and the reply."""
    context = ssl.create_default_context(cafile=certificate)
    context.minimum_version = context.maximum_version = ssl.TLSVersion[version.replace(".", "_")]
    if ciphers:
        context.set_ciphers(ciphers)
    with (
        socket.create_connection(("127.0.0.1", port), timeout=120) as connection,
        context.wrap_socket(connection, server_hostname="localhost") as tls,
        tls.makefile("rb") as stream,
    ):
        agreed = tls.version(), tls.cipher()[0]
        tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return *agreed, stream.read().decode()
