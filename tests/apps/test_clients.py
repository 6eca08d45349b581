"""Clients against an nginx whose key is in keyd, and clients whose own key is."""

import sys

import pytest
from harness.app_servers import installed
from harness.counters import keyd_performs
from harness.nginx import Nginx, web_site
from harness.product import run
from harness.tls import SERVER_KEY_TYPES, self_signed
from nginx_setup import BODY

pytestmark = pytest.mark.unsanitized
each_version = pytest.mark.parametrize("version", ["1.2", "1.3"])

PYTHON_CLIENT = """
import socket, ssl, sys
port, trusted, version, certificate, key = sys.argv[1:]
context = ssl.create_default_context(cafile=trusted)
context.minimum_version = context.maximum_version = ssl.TLSVersion["TLSv1_" + version[-1]]
context.load_cert_chain(certificate, key)
connection = socket.create_connection(("127.0.0.1", int(port)))
with context.wrap_socket(connection, server_hostname="localhost") as tls:
    tls.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
    print(tls.makefile().read())
"""


def curl(nginx, version, certificate=None, key=None, **options):
    identity = ["--cert", certificate, "--key", key] if key else []
    tls = [f"--tlsv{version}", "--tls-max", version, "--cacert", nginx.certificate, *identity]
    return run("curl", "-q", "-4sS", *tls, f"https://localhost:{nginx.port}/", **options)


def python(nginx, version, certificate, key, **options):
    arguments = [nginx.port, nginx.certificate, version, certificate, key]
    return run(sys.executable, "-c", PYTHON_CLIENT, *arguments, **options)


def wget(nginx, version):
    tls = [f"--ciphers=NORMAL:-VERS-ALL:+VERS-TLS{version}", "--ca-certificate", nginx.certificate]
    command = [installed("wget"), "--no-config", "--no-hsts", "-4", "--tries=1", "-O-"]
    return run(*command, *tls, f"https://localhost:{nginx.port}/")


def gnutls_cli(nginx, version):
    tls = [f"--priority=NORMAL:-VERS-ALL:+VERS-TLS{version}", "--x509cafile", nginx.certificate]
    target = ["--verify-hostname=localhost", "--port", nginx.port, "127.0.0.1"]
    return run(installed("gnutls-cli"), *tls, *target, input="GET / HTTP/1.0\r\n\r\n")


@pytest.fixture(scope="module", params=SERVER_KEY_TYPES)
def keyward(request):
    """A site, with a key in keyd and its certificate."""
    with web_site() as site:
        key = site.genkey(request.param)
        yield site, key, self_signed(site, key)


@pytest.fixture(scope="module")
def nginx(keyward):
    with Nginx(*keyward, workers=1) as running:
        yield running


@pytest.fixture(scope="module")
def demanding_nginx(keyward):
    """Has an ordinary key and no provider, and demands the Keyward key's certificate."""
    site, _, client = keyward
    key = site.ordinary_key("p256")
    demand = f"ssl_verify_client on; ssl_client_certificate {client};"
    certificate = self_signed(site, key, "server.pem")
    with Nginx(site, key, certificate, config=None, workers=1, extra=demand) as running:
        assert "No required SSL certificate" in curl(running, "1.3").stdout
        yield running


@each_version
@pytest.mark.parametrize("client", [curl, wget, gnutls_cli])
def test_a_client_verifies_nginx_and_gets_the_page(keyward, nginx, client, version):
    with keyd_performs(keyward[0], sign=1):
        assert BODY in client(nginx, version).stdout


@each_version
@pytest.mark.parametrize("client", [curl, python])
def test_a_client_proves_its_certificate_through_keyd(keyward, demanding_nginx, client, version):
    site, key, certificate = keyward
    with keyd_performs(site, sign=1):
        result = client(demanding_nginx, version, certificate, key, config=site.config)
    assert BODY in result.stdout


@pytest.mark.parametrize(
    ("client", "message"), [(curl, "unable to set private key file"), (python, "PEM lib")]
)
def test_a_client_without_the_provider_cannot_use_the_key(
    keyward, demanding_nginx, client, message
):
    _, key, certificate = keyward
    assert message in client(demanding_nginx, "1.3", certificate, key, status=None).stderr
