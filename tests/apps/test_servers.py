"""HAProxy, Apache httpd and PostgreSQL with their keys in keyd."""

import os

import pytest
from harness.app_servers import Apache, Haproxy, Postgresql
from harness.counters import backend_performs_at_least, keyd_performs
from harness.nginx import web_site
from harness.product import require
from harness.tls import SERVER_KEY_TYPES, VERSIONS, self_signed

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def site():
    with web_site() as made:
        yield made


def identity(site, key_type="p256"):
    key = site.genkey(key_type)
    return key, self_signed(site, key)


def assert_serves(server, text):
    for version in VERSIONS:
        with keyd_performs(server.site, sign=1):
            assert text in server.get(version)


def restart_keyd(site):
    site.keyd.stop()
    site.keyd.start()


@pytest.mark.parametrize("key_type", SERVER_KEY_TYPES)
@pytest.mark.parametrize("kind", [Haproxy, Apache])
def test_a_web_server_signs_once_a_handshake_and_outlives_keyd(site, kind, key_type):
    with kind(site, *identity(site, key_type)) as server:
        assert_serves(server, "served by")
        restart_keyd(site)
        assert_serves(server, "served by")


def test_haproxy_finds_the_key_in_a_file_beside_the_certificate(site):
    with Haproxy(site, *identity(site), bundled=False) as haproxy:
        assert_serves(haproxy, "served by HAProxy")


def test_haproxy_in_an_empty_chroot_outlives_keyd(site):
    require(os.geteuid() == 0, "only root can chroot")
    jail = site.folder / "jail"
    jail.mkdir()
    with Haproxy(site, *identity(site), chroot=jail) as haproxy:
        assert_serves(haproxy, "served by HAProxy")
        restart_keyd(site)
        assert_serves(haproxy, "served by HAProxy")


@pytest.mark.parametrize("mpm", ["event", "prefork"])
def test_apache_serves_after_a_graceful_restart(site, mpm):
    with Apache(site, *identity(site), mpm=mpm) as apache:
        assert_serves(apache, "served by Apache")
        apache.restart_gracefully()
        with backend_performs_at_least(site, sign=1):
            assert "served by Apache" in apache.get()
    assert "exit signal" not in apache.output()


def test_postgresql_and_psql_each_sign_in_keyd(site):
    ordinary = site.ordinary_key("p256")
    client_key = site.import_key(ordinary, "client.key")
    client = site.folder / "client.pem"
    site.openssl("req", "-x509", "-subj", "/CN=client", "-key", client_key, "-out", client)
    query = "select client_dn from pg_stat_ssl where pid = pg_backend_pid()"

    with Postgresql(site, *identity(site, "rsa2048"), client_ca=client) as server:
        with keyd_performs(site, sign=1):
            assert server.psql(query, ordinary, client).stdout == "/CN=client\n"
        with keyd_performs(site, sign=2):
            result = server.psql(query, client_key, client, config=site.config)
        assert result.stdout == "/CN=client\n"
        assert "could not load private key" in (
            server.psql(query, client_key, client, status=2).stderr
        )

        restart_keyd(site)
        server.reload()
        with backend_performs_at_least(site, sign=1):
            assert server.psql(query, ordinary, client).stdout == "/CN=client\n"
        assert "SSL configuration was not reloaded" not in server.output()
