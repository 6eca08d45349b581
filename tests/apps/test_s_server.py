"""`openssl s_server` serves HTTPS with a Keyward key."""

import re

import pytest
from harness.counters import backend_performs, keyd_performs, operations
from harness.holders import backends_for, each_pairing, holder_of
from harness.product import run
from harness.s_server import s_server
from harness.site import PAIRINGS
from harness.tls import SERVER_KEY_TYPES, VERSIONS, Client, self_signed

# Nothing outside the application counts what inproc does.
COUNTED = [pairing for pairing in PAIRINGS if pairing != "inproc"]


def negotiated_versions(port, certificate):
    return [Client(port, certificate, version).get().version for version in VERSIONS]


@pytest.mark.parametrize("key_type", SERVER_KEY_TYPES)
def test_one_key_and_certificate_serve_under_every_backend_for_its_type(ipc_site, key_type):
    backends = backends_for(key_type)
    ipc_site.start_holders(backends)
    key = ipc_site.genkey(key_type, holders=",".join(backends))
    certificate = self_signed(ipc_site, key)
    for backend in backends:
        ipc_site.switch(backend)
        server = s_server(ipc_site, key, certificate, connections=2)
        with server as port, backend_performs(ipc_site, sign=2):
            assert negotiated_versions(port, certificate) == list(VERSIONS)


def signatures(site):
    if holder_of(site.pairing) == "tpm":
        return site.tpm.private_operations().total()
    return operations(site)["sign"]


@pytest.mark.unsanitized
@each_pairing(["p256", "rsa2048"], pairings=COUNTED, fixture="each_site")
def test_each_connection_that_s_time_counts_is_one_signature_by_the_holder(each_site, name):
    key = each_site.genkey(name)
    certificate = self_signed(each_site, key)
    with s_server(each_site, key, certificate, connections=None) as port:
        before = signatures(each_site)
        options = ["-new", "-time", "1", "-verify", "1", "-CAfile", certificate]
        report = run("openssl", "s_time", "-connect", f"127.0.0.1:{port}", *options).stdout
        counted = int(re.search(r"(\d+) connections in", report)[1])
        assert signatures(each_site) - before == counted > 0


def test_tls_1_2_rsa_key_exchange_is_one_decryption(each_site):
    key = each_site.genkey("rsa2048")
    certificate = self_signed(each_site, key)
    server = s_server(each_site, key, certificate, connections=1)
    with server as port, backend_performs(each_site, decrypt=1):
        assert Client(port, certificate, "TLSv1.2", "AES256-SHA").get().cipher == "AES256-SHA"


@pytest.mark.parametrize("key_type", SERVER_KEY_TYPES)
def test_all_keys_mode_sends_the_signature_and_the_key_exchange_to_keyd(ipc_site, key_type):
    key = ipc_site.genkey(key_type)
    certificate = self_signed(ipc_site, key)
    server = s_server(ipc_site, key, certificate, connections=2, config=ipc_site.all_keys)
    with server as port, keyd_performs(ipc_site, sign=2, derive=2):
        assert negotiated_versions(port, certificate) == list(VERSIONS)


@pytest.mark.parametrize("version", ["-tls1_2", "-tls1_3"])
def test_a_keyward_key_authenticates_a_tls_client(each_site, version):
    key, server_key = each_site.genkey("p256"), each_site.ordinary_key("p256")
    certificate = self_signed(each_site, key)
    server_certificate = self_signed(each_site, server_key, "server.pem")
    verify = ["-Verify", "1", "-verify_return_error", "-CAfile", certificate]
    server = s_server(
        each_site, server_key, server_certificate, *verify, connections=1, config=None
    )
    with server as port, backend_performs(each_site, sign=1):
        connect = ["-quiet", version, "-connect", f"127.0.0.1:{port}"]
        page = each_site.openssl(
            "s_client", *connect, "-key", key, "-cert", certificate, input="GET / HTTP/1.0\r\n\r\n"
        ).stdout
    assert certificate.read_text() in page


def test_s_server_names_the_cause_when_keyd_is_down(ipc_site):
    key = ipc_site.genkey("p256")
    certificate = self_signed(ipc_site, key)
    ipc_site.keyd.stop()
    command = ["openssl", "s_server", "-accept", "127.0.0.1:0", "-key", key, "-cert", certificate]
    assert "cannot reach keyd" in run(*command, config=ipc_site.config, status=1).stderr
