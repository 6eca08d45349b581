"""keyd over mutual TLS: whom it serves, and whom its clients trust."""

import pytest
from cryptography import x509
from harness.authority import Authority
from harness.nginx import Nginx
from harness.product import wait_until
from harness.remote import RemoteSite, configure
from harness.tls import VERSIONS, self_signed


@pytest.fixture
def site():
    with RemoteSite() as made:
        yield made


@pytest.fixture
def keyd(site):
    return site.add_replica("keyd-a")


def sign(site, key, **options):
    """Gives what openssl complained of."""
    signature = site.folder / "signature"
    return site.openssl("dgst", "-sign", key, "-out", signature, key, **options).stderr


def wait_for_log(keyd, words):
    wait_until(lambda: words in keyd.output(), f"keyd logs {words!r}")


def test_nginx_workers_sign_over_tls_with_a_client_key_that_only_the_master_can_read(site, keyd):
    key = site.genkey("p256")
    with Nginx(site, key, self_signed(site, key)) as nginx:
        before = keyd.signatures()
        for version in VERSIONS:
            for _ in range(5):
                nginx.client(version).get()
            nginx.reload()
        assert keyd.signatures() == before + 10


def test_a_certificate_from_an_unknown_authority_is_refused_and_logged(site, keyd):
    key = site.genkey("p256")
    stranger = site.config_with("stranger.cnf", **Authority(site.folder, "other").issue("web1"))
    before = keyd.signatures()
    complaint = sign(site, key, config=stranger, status=1)
    assert "unknown ca" in complaint
    assert "`tls_ca`" in complaint
    wait_for_log(keyd, "certificate is not trusted")
    assert keyd.signatures() == before
    sign(site, key)
    assert keyd.signatures() == before + 1


def test_a_name_outside_tls_allow_is_refused_and_logged_until_it_is_added(site, keyd):
    key = site.genkey("p256")
    web3 = site.config_with("web3.cnf", **site.authority.issue("web3"))
    before = keyd.signatures()
    refusal = "the certificate 'web3' is not allowed; add it to `tls_allow`"
    assert refusal in sign(site, key, config=web3, status=1)
    wait_for_log(keyd, refusal)
    assert keyd.signatures() == before
    keyd.reload(tls_allow="web1, web3")
    sign(site, key, config=web3)
    assert keyd.signatures() == before + 1


def test_taking_a_name_out_of_tls_allow_stops_a_client_that_is_connected(site, keyd):
    key = site.genkey("p256")
    with Nginx(site, key, self_signed(site, key), workers=1) as nginx:
        assert nginx.client().succeeds()
        keyd.reload(tls_allow="web2")
        assert not nginx.client().succeeds()
        assert "'web1' is not allowed" in nginx.output()


@pytest.mark.parametrize("fault", ["name", "authority"])
def test_a_client_refuses_a_keyd_whose_certificate_has_the_wrong(site, keyd, fault):
    key = site.genkey("p256")
    sign(site, key)
    if fault == "name":
        identity = site.authority.issue("127.0.0.1", x509.DNSName("elsewhere.example"))
        cause = "IP address mismatch"
    else:
        identity = Authority(site.folder, "other").issue("keyd-a")
        cause = "unable to get local issuer certificate"
    keyd.stop()
    configure(keyd.config, **identity)
    keyd.start()
    assert f"certificate is not trusted ({cause})" in sign(site, key, status=1)


def test_a_keys_users_may_name_certificates(site, keyd):
    key = site.folder / "key.pem"
    site.keyward("genkey", "--type", "p256", "--out", key, "--users", "web1")
    web2 = site.config_with("web2.cnf", **site.authority.issue("web2"))
    before = keyd.signatures()
    refusal = "the key's policy does not allow web2"
    assert refusal in sign(site, key, config=web2, status=1)
    wait_for_log(keyd, refusal)
    assert keyd.signatures() == before
    sign(site, key)
    assert keyd.signatures() == before + 1
    sign(site, site.genkey("p256", "anyones.pem"), config=web2)


def test_a_certificate_named_root_has_no_privilege(site, keyd):
    key = site.folder / "key.pem"
    site.keyward("genkey", "--type", "p256", "--out", key, "--users", "web1")
    root = site.config_with("root.cnf", **site.authority.issue("root"))
    assert "'root' is not allowed" in sign(site, key, config=root, status=1)
    keyd.reload(tls_allow="web1, root")
    assert "policy does not allow root" in sign(site, key, config=root, status=1)
