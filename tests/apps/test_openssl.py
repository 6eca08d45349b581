"""The openssl commands with a key in keyd. An openssl without the provider checks each result."""

import shlex

import pytest
from harness.counters import backend_performs_at_least, keyd_performs
from harness.product import run
from harness.site import ORDINARY_KEY_OPTIONS, Site

pytestmark = pytest.mark.unsanitized

MESSAGE = "a message of exactly 32 bytes..."
LABEL = "-----BEGIN KEYWARD PRIVATE KEY-----"
CA_CONFIG = """\
[ca]
default_ca = own
[own]
database = index.txt
new_certs_dir = .
rand_serial = yes
default_md = default
default_days = 1
default_crl_days = 1
policy = names
[names]
commonName = supplied
"""


def with_keys(*key_types):
    return pytest.mark.parametrize("shell", key_types, indirect=True)


signing_keys = with_keys("p256", "rsa2048", "ed25519")


class Shell:
    """A folder with the Keyward key `key`, its `public` key and a `message`."""

    def __init__(self, site, folder):
        self.site, self.folder = site, folder

    def keyward(self, line, **options):
        return self.site.openssl(*shlex.split(line), cwd=self.folder, **options)

    def in_keyd(self, line, **operations):
        with keyd_performs(self.site, **operations):
            return self.keyward(line)

    def plain(self, line, **options):
        result = run("openssl", *shlex.split(line), cwd=self.folder, **options)
        return result.stdout + result.stderr

    def certify(self):
        self.in_keyd("req -x509 -key key -subj /CN=ca -out ca.pem", sign=1)

    def request_leaf(self):
        self.certify()
        self.plain("req -new -newkey ed25519 -noenc -keyout leaf.key -subj /CN=leaf -out leaf.csr")

    def ca(self, line, sign):
        (self.folder / "ca.cnf").write_text(CA_CONFIG)
        (self.folder / "index.txt").touch()
        self.in_keyd(f"ca -batch -config ca.cnf -cert ca.pem -keyfile key {line}", sign=sign)


@pytest.fixture(scope="module")
def site():
    with Site("ipc") as made:
        yield made


@pytest.fixture
def shell(request, site, tmp_path):
    key = site.folder / request.param
    if not key.exists():
        site.genkey(request.param, key.name)
    (tmp_path / "key").symlink_to(key)
    (tmp_path / "message").write_text(MESSAGE)
    made = Shell(site, tmp_path)
    made.keyward("pkey -in key -pubout -out public")
    return made


@signing_keys
def test_req_signs_a_request(shell):
    shell.in_keyd("req -new -key key -subj /CN=site -out site.csr", sign=1)
    assert "verify OK" in shell.plain("req -in site.csr -verify -noout")


@signing_keys
def test_x509_issues_a_certificate(shell):
    shell.request_leaf()
    shell.in_keyd("x509 -req -in leaf.csr -CA ca.pem -CAkey key -out leaf.pem", sign=1)
    shell.plain("verify -check_ss_sig -CAfile ca.pem leaf.pem")


@signing_keys
def test_ca_issues_and_revokes_a_certificate(shell):
    shell.request_leaf()
    shell.ca("-in leaf.csr -out leaf.pem", sign=1)
    shell.plain("verify -CAfile ca.pem leaf.pem")
    shell.ca("-revoke leaf.pem", sign=0)
    shell.ca("-gencrl -out crl.pem", sign=1)
    verify = "verify -CAfile ca.pem -crl_check -CRLfile crl.pem leaf.pem"
    assert "certificate revoked" in shell.plain(verify, status=2)


@signing_keys
def test_ocsp_signs_a_response(shell):
    shell.request_leaf()
    shell.ca("-in leaf.csr -out leaf.pem", sign=1)
    question = "ocsp -no_nonce -issuer ca.pem -cert leaf.pem"
    shell.plain(f"{question} -reqout request")
    responder = "ocsp -index index.txt -CA ca.pem -rsigner ca.pem -rkey key"
    shell.in_keyd(f"{responder} -reqin request -respout response", sign=1)
    answer = shell.plain(f"{question} -respin response -CAfile ca.pem")
    assert "Response verify OK" in answer
    assert "leaf.pem: good" in answer


@with_keys("p256", "rsa2048")
def test_cms_signs(shell):
    shell.certify()
    shell.in_keyd("cms -sign -in message -signer ca.pem -inkey key -out signed", sign=1)
    assert MESSAGE in shell.plain("cms -verify -in signed -CAfile ca.pem")


@pytest.mark.parametrize(
    ("shell", "operation"), [("p256", "derive"), ("rsa2048", "decrypt")], indirect=["shell"]
)
def test_cms_decrypts(shell, operation):
    shell.certify()
    shell.plain("cms -encrypt -aes256 -in message -out secret ca.pem")
    result = shell.in_keyd("cms -decrypt -in secret -recip ca.pem -inkey key", **{operation: 1})
    assert result.stdout == MESSAGE


@pytest.mark.parametrize(
    ("shell", "options"),
    [("p256", ""), ("rsa2048", ""), ("rsa2048", "-sigopt rsa_padding_mode:pss")],
    indirect=["shell"],
)
def test_dgst_signs(shell, options):
    shell.in_keyd(f"dgst -sha256 -sign key {options} -out signature message", sign=1)
    shell.plain(f"dgst -sha256 -verify public {options} -signature signature message")


@signing_keys
def test_pkeyutl_signs(shell):
    shell.in_keyd("pkeyutl -sign -rawin -inkey key -in message -out signature", sign=1)
    shell.plain("pkeyutl -verify -rawin -pubin -inkey public -in message -sigfile signature")


@with_keys("rsa2048")
def test_pkeyutl_decrypts(shell):
    oaep = "-pkeyopt rsa_padding_mode:oaep"
    shell.plain(f"pkeyutl -encrypt -pubin -inkey public {oaep} -in message -out secret")
    result = shell.in_keyd(f"pkeyutl -decrypt -inkey key {oaep} -in secret", decrypt=1)
    assert result.stdout == MESSAGE


@with_keys("x25519")
def test_pkeyutl_derives(shell):
    shell.plain("genpkey -algorithm X25519 -out peer")
    shell.plain("pkey -in peer -pubout -out peer.public")
    shell.in_keyd("pkeyutl -derive -inkey key -peerkey peer.public -out ours", derive=1)
    shell.plain("pkeyutl -derive -inkey peer -peerkey public -out theirs")
    assert (shell.folder / "ours").read_bytes() == (shell.folder / "theirs").read_bytes()


@signing_keys
def test_pkey_writes_a_working_keyward_key_file_again(shell):
    shell.keyward("pkey -in key -out copy")
    assert (shell.folder / "copy").read_text().startswith(LABEL)
    shell.in_keyd("pkeyutl -sign -rawin -inkey copy -in message -out signature", sign=1)
    shell.plain("pkeyutl -verify -rawin -pubin -inkey public -in message -sigfile signature")


@pytest.mark.parametrize("key_type", ["p256", "rsa2048", "ed25519"])
def test_genpkey_makes_its_key_in_keyd_in_all_keys_mode_alone(site, tmp_path, key_type):
    shell = Shell(site, tmp_path)
    genpkey = f"genpkey -algorithm {shlex.join(ORDINARY_KEY_OPTIONS[key_type])}"
    assert shell.keyward(genpkey).stdout.startswith("-----BEGIN PRIVATE KEY-----")
    shell.keyward(f"{genpkey} -out key", config=site.all_keys)
    assert (tmp_path / "key").read_text().startswith(LABEL)
    shell.certify()
    shell.plain("verify -check_ss_sig -CAfile ca.pem ca.pem")


def test_req_makes_a_new_key_in_keyd_in_all_keys_mode(site, tmp_path):
    shell = Shell(site, tmp_path)
    line = "req -new -newkey ec -pkeyopt group:P-256 -noenc -keyout key -subj /CN=site -out csr"
    with backend_performs_at_least(site, sign=1):
        shell.keyward(line, config=site.all_keys)
    assert (tmp_path / "key").read_text().startswith(LABEL)
    assert "verify OK" in shell.plain("req -in csr -verify -noout")
