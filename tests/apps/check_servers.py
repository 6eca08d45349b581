"""lighttpd, MariaDB, Redis, mosquitto and OpenVPN. scripts/check-servers names this file."""

import subprocess

import pytest
from harness.app_servers import Server, installed
from harness.counters import keyd_performs
from harness.product import environment, run
from harness.tls import self_signed


@pytest.fixture(params=["p256", "rsa2048"])
def server(ipc_site, request):
    """A server that lacks only `command` and `READY`."""
    key = ipc_site.genkey(request.param)
    made = Server(ipc_site, self_signed(ipc_site, key))
    made.key = key
    return made


def configure(server, text):
    path = server.folder / "server.conf"
    path.write_text(text)
    return path


def exchange(server, request):
    with keyd_performs(server.site, sign=1), server.client().connect() as tls:
        tls.sendall(request)
        return tls.recv(1024)


def test_lighttpd_serves_a_page(server):
    (server.folder / "page").write_text("served")
    config = f"""\
server.modules = ("mod_openssl")
server.bind = "127.0.0.1"
server.port = {server.port}
server.document-root = "{server.folder}"
ssl.engine = "enable"
ssl.pemfile = "{server.certificate}"
ssl.privkey = "{server.key}"
"""
    server.command = [installed("lighttpd"), "-D", "-f", configure(server, config)]
    server.READY = "server started"
    with server:
        assert b" 200 " in exchange(server, b"GET /page HTTP/1.0\r\n\r\n")


def test_redis_answers_a_ping(server):
    config = f"""\
bind 127.0.0.1
port 0
save ""
tls-port {server.port}
tls-cert-file {server.certificate}
tls-key-file {server.key}
tls-auth-clients no
"""
    server.command = [installed("redis-server"), configure(server, config)]
    server.READY = "Ready to accept"
    with server:
        assert exchange(server, b"PING\r\n") == b"+PONG\r\n"


def test_mosquitto_accepts_a_client(server):
    config = f"""\
user root
allow_anonymous true
listener {server.port} 127.0.0.1
certfile {server.certificate}
keyfile {server.key}
"""
    server.command = [installed("mosquitto"), "-c", configure(server, config)]
    server.READY = " running"
    # MQTT 3.1.1, sections 3.1 and 3.2.
    connect, accepted = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01a", b"\x20\x02\x00\x00"
    with server:
        assert exchange(server, connect) == accepted


def test_mariadb_answers_a_query(server):
    server.command = [
        installed("mariadbd"),
        *("--no-defaults", "--user=root", "--skip-grant-tables", "--skip-innodb"),
        *("--default-storage-engine=Aria", f"--datadir={server.folder}"),
        *(f"--socket={server.folder}/socket", "--bind-address=127.0.0.1", f"--port={server.port}"),
        *(f"--ssl-cert={server.certificate}", f"--ssl-key={server.key}"),
    ]
    server.READY = "ready for connections"
    client = [installed("mariadb"), "--no-defaults", "--protocol=tcp", "--host=localhost"]
    client += [
        f"--port={server.port}",
        f"--ssl-ca={server.certificate}",
        "--ssl-verify-server-cert",
    ]
    with server, keyd_performs(server.site, sign=1):
        assert "TLSv1.3" in run(*client, "-e", "show status like 'Ssl_version'").stdout


def test_openvpn_completes_a_handshake(server):
    site = server.site
    client_key = site.ordinary_key("p256")
    client_certificate = self_signed(site, client_key, "client.pem")
    common = [installed("openvpn"), "--dev", "null", "--verb", "3"]
    server.command = [
        *common,
        *("--tls-server", "--dh", "none", "--proto", "tcp-server"),
        *("--local", "127.0.0.1", "--lport", str(server.port), "--ca", client_certificate),
        *("--cert", server.certificate, "--key", server.key),
    ]
    server.READY = "Listening for incoming"
    command = [
        *common,
        *("--tls-client", "--proto", "tcp-client", "--connect-retry-max", "1"),
        *("--remote", "127.0.0.1", str(server.port), "--ca", server.certificate),
        *("--cert", client_certificate, "--key", client_key),
    ]
    options = {"env": environment(command[0]), "stdout": subprocess.PIPE, "text": True}
    with server, keyd_performs(site, sign=1), subprocess.Popen(command, **options) as client:
        try:
            assert any("Peer Connection Initiated" in line for line in client.stdout)
        finally:
            client.terminate()
