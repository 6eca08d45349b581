"""The checks of scripts/check-clients. The name of this file keeps them out of scripts/test."""

import json
import os

import pytest
from harness.app_servers import installed
from harness.counters import backend_performs_at_least, keyd_performs
from harness.nginx import Nginx, web_site
from harness.product import run, wait_until
from nginx_setup import BODY

# Browsers do not take Ed25519 certificates.
each_key_type = pytest.mark.parametrize("key_type", ["p256", "rsa2048"])

# Neither browser can resolve a name or use a proxy. The page is at a loopback address.
CHROMIUM_OPTIONS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--password-store=basic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-extensions",
    "--disable-sync",
    "--disable-breakpad",
    "--disable-features=MediaRouter,DnsOverHttps,NetworkTimeServiceQuerying",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.prefetch-next": False,
    "app.normandy.enabled": False,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "security.OCSP.enabled": 0,
}


@pytest.fixture
def site():
    with web_site() as made:
        yield made


def issue(site, key):
    """A new CA's certificate, and one from that CA for `key` at 127.0.0.1."""
    ca, certificate = site.folder / "ca.pem", site.folder / "certificate.pem"
    ca_key = site.ordinary_key("p256", "ca.key")
    request = ["req", "-x509", "-days", "2"]
    is_ca = ["-addext", "basicConstraints=critical,CA:true"]
    run("openssl", *request, "-key", ca_key, "-subj", "/CN=Test CA", *is_ca, "-out", ca)
    name = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    issuer = ["-CA", ca, "-CAkey", ca_key]
    run("openssl", *request, "-key", key, *name, *issuer, "-out", certificate)
    return ca, certificate


def trust(database, ca):
    database.mkdir(parents=True)
    certutil = [installed("certutil"), "-d", f"sql:{database}"]
    run(*certutil, "-N", "--empty-password")
    run(*certutil, "-A", "-n", "test", "-t", "C,,", "-i", ca)


def chromium(home, ca, url):
    trust(home / ".pki/nssdb", ca)
    # Chromium has no sandbox for root.
    options = CHROMIUM_OPTIONS + (["--no-sandbox"] if os.geteuid() == 0 else [])
    page = run(installed("chromium"), *options, "--dump-dom", url, env={"HOME": str(home)})
    assert BODY in page.stdout, page.stdout + page.stderr


def firefox(home, ca, url):
    profile, picture = home / "profile", home / "page.png"
    trust(profile, ca)
    (profile / "user.js").write_text(
        "".join(
            f'user_pref("{name}", {json.dumps(value)});\n'
            for name, value in FIREFOX_PREFERENCES.items()
        )
    )
    options = ["--headless", "--no-remote", "--profile", profile, "--screenshot", picture]
    run(installed("firefox-esr"), *options, url, env={"HOME": str(home)})
    assert picture.exists()


@each_key_type
@pytest.mark.parametrize("browser", [chromium, firefox])
def test_a_browser_verifies_nginx_and_loads_the_page(site, tmp_path, browser, key_type):
    ordinary = site.ordinary_key(key_type)
    ca, certificate = issue(site, ordinary)
    requests = site.folder / "access.log"
    extra = f"access_log {requests};"
    with (
        Nginx(site, site.import_key(ordinary), certificate, extra=extra) as nginx,
        backend_performs_at_least(site, sign=1),
    ):
        browser(tmp_path, ca, f"https://127.0.0.1:{nginx.port}/")
        wait_until(lambda: '"GET / HTTP/1.1" 200' in requests.read_text(), "nginx logs the page")
    print(requests.read_text().splitlines()[0])


def scan(nginx, report):
    """The protocols and the ciphers that testssl.sh finds."""
    options = ["--quiet", "--color", "0", "--warnings", "off", "--nodns", "none"]
    checks = ["--protocols", "--cipher-per-proto", "--jsonfile", report]
    home = {"HOME": str(report.parent), "TERM": "dumb"}
    run(installed("testssl"), *options, *checks, f"127.0.0.1:{nginx.port}", env=home, timeout=900)
    findings = {row["id"]: row["finding"] for row in json.loads(report.read_text())}
    protocols = {name: text for name, text in findings.items() if name.startswith(("SSL", "TLS"))}
    ciphers = {name: text for name, text in findings.items() if name.startswith("cipher")}
    return protocols, ciphers


@each_key_type
def test_testssl_finds_what_it_finds_with_an_ordinary_key(site, tmp_path, key_type):
    ordinary = site.ordinary_key(key_type)
    _, certificate = issue(site, ordinary)
    key = site.import_key(ordinary)
    with Nginx(site, ordinary, certificate, config=None) as nginx, keyd_performs(site):
        expected = scan(nginx, tmp_path / "ordinary.json")
    with Nginx(site, key, certificate) as nginx, backend_performs_at_least(site, sign=1):
        protocols, ciphers = scan(nginx, tmp_path / "keyward.json")

    assert (protocols, ciphers) == expected
    offered = [name for name, text in protocols.items() if text.startswith("offered")]
    print(f"{', '.join(offered)}, with {len(ciphers)} ciphers")
    assert offered == ["TLS1_2", "TLS1_3"]
    assert ciphers
