"""keyward-image names the cause of bad input, and loses no file."""

import os
import pty
import shutil
import subprocess

import pytest
from harness.images import IMAGE, Signer, payload_of
from harness.product import environment, run


@pytest.fixture
def signer(tmp_path):
    made = Signer(tmp_path, "p256")
    made.sign(payload_of(500_000))
    return made


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "sign, verify, inspect or bundle"),
        ("sign --in a --out b", "needs --key"),
        ("verify --pubkey k", "needs --in"),
        ("verify --pubkey k --in a --hash sha256", "verify has no --hash"),
        ("verify --pubkey k --in a --in b", "given twice"),
        ("verify --pubkey k --in a b", "unexpected argument 'b'"),
        ("verify --pubkey", "needs a value"),
        ("verify --fast", "unknown option --fast"),
        ("verify -xy", "unknown option -xy"),
        ("sign -key k -in a -out -", "--out needs the name of a file"),
        ("sign --hash md5", "choose sha3-256"),
        *((f"sign --block-size {size}", "64 bytes to 16M") for size in (0, 63, -1, "17M", "8x")),
        *((f"verify --threads {count}", "from 1 to") for count in (0, -1, "1K", 1 << 64)),
    ],
)
def test_wrong_usage_exits_2_with_its_cause(arguments, cause):
    assert cause in run(IMAGE, *arguments.split(), status=2).stderr


def test_a_failed_verification_keeps_the_earlier_output_and_success_replaces_it(signer):
    image = signer.signed.read_bytes()
    signer.output.write_bytes(b"earlier")
    signer.signed.write_bytes(image[:-1] + bytes([image[-1] ^ 1]))
    signer.verify_file("--out", signer.output, status=1)
    assert signer.output.read_bytes() == b"earlier"
    assert signer.verify(image) == payload_of(500_000)


def test_no_input_key_root_or_link_is_ever_replaced(site):
    signer = Signer(site.folder)
    signer.sign(b"kernel")
    sealed, der, link = site.genkey("p256"), site.folder / "key.der", site.folder / "link"
    site.openssl("pkey", "-in", sealed, "-outform", "DER", "-out", der)
    link.symlink_to(signer.signed)
    plain_der = site.folder / "plain.der"
    run("openssl", "pkey", "-in", signer.key, "-outform", "DER", "-out", plain_der)
    precious = [signer.input, plain_der, signer.key, sealed, der, site.folder / "keyd.root", link]
    for signer.signed in precious:
        before = signer.signed.read_bytes()
        assert "choose another --out" in signer.sign_file(status=1).stderr
        assert signer.signed.read_bytes() == before
    assert link.is_symlink()


def test_a_key_that_appears_during_the_run_is_not_replaced(signer):
    pipe = signer.folder / "pipe"
    os.mkfifo(pipe)
    command = [IMAGE, "sign", "--key", pipe, "--in", signer.input, "--out", signer.output]
    with subprocess.Popen(command, env=environment(IMAGE), stderr=subprocess.PIPE) as process:
        with pipe.open("wb") as key:
            shutil.copy(signer.key, signer.output)
            key.write(signer.key.read_bytes())
        assert b"never replaced" in process.stderr.read()
    assert signer.output.read_bytes() == signer.key.read_bytes()


def test_the_key_is_not_published_and_no_mode_is_widened(signer):
    signer.signed.chmod(0o640)
    signer.sign_file()
    signer.verify_file("--out", signer.output, umask=0)
    assert signer.signed.stat().st_mode == signer.output.stat().st_mode == 0o100640
    signer.input = signer.key
    assert "the key itself" in signer.sign_file(status=1).stderr


# The leak checker cannot run under strace.
@pytest.mark.unsanitized
@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (None, ""),
        ("pwrite64:error=ENOSPC:when=2+", "No space left"),
        ("pread64:error=EIO:when=9+", "Input/output error"),
        ("pread64:retval=0:when=9+", "changed while it was being read"),
        ("fsync:error=EIO", "Input/output error"),
    ],
)
def test_a_failing_disk_stops_every_thread_and_leaves_no_output(signer, fault, cause, nameless):
    signer.sign(payload_of(8_000_000))
    before = set(signer.folder.iterdir())
    # Without /proc, the output has a temporary name from the start.
    faults = [fault, None if nameless else "?access,?faccessat:error=ENOENT:when=3+"]
    tracer = ["strace", "-f", "-o", os.devnull, *(f"--inject={each}" for each in faults if each)]
    files = ["--pubkey", signer.pubkey, "--in", signer.signed, "--out", signer.output]
    result = run(*tracer, IMAGE, "verify", *files, "--threads", 4, status=1 if fault else 0)
    assert cause in result.stderr
    assert set(signer.folder.iterdir()) - before == (set() if fault else {signer.output})


def test_what_is_not_a_file_is_refused_as_input(signer):
    os.mkfifo(signer.folder / "pipe")
    for name, cause in {"absent": "No such file", ".": "regular", "pipe": "regular"}.items():
        signer.input = signer.folder / name
        assert cause in signer.sign_file(status=1).stderr


def test_one_key_verifies_in_all_its_forms(signer):
    der, compressed, certificate = (signer.folder / name for name in ("der", "short", "crt"))
    run("openssl", "pkey", "-in", signer.key, "-pubout", "-outform", "DER", "-out", der)
    run(
        "openssl",
        "ec",
        "-in",
        signer.key,
        "-pubout",
        "-conv_form",
        "compressed",
        "-out",
        compressed,
    )
    run("openssl", "req", "-x509", "-key", signer.key, "-subj", "/CN=signer", "-out", certificate)
    for signer.pubkey in (der, compressed, certificate):
        assert "Verified" in signer.verify_file().stdout
    signer.pubkey = signer.key
    assert "-pubout" in signer.verify_file(status=1).stderr


@pytest.mark.parametrize(
    "algorithm", ["X25519", "ED448", "RSA -pkeyopt bits:1024", "EC -pkeyopt group:secp256k1"]
)
def test_an_unsuitable_key_is_refused_by_name(signer, algorithm):
    run("openssl", "genpkey", "-algorithm", *algorithm.split(), "-out", signer.key)
    name = "secp256k1" if algorithm.startswith("EC") else algorithm.split()[0]
    assert f"{name} key; images need" in signer.sign_file(status=1).stderr


@pytest.mark.parametrize(
    "form", ["pkey -aes256", "pkcs8 -topk8 -outform DER", "pkcs12 -export -nocerts"]
)
def test_a_passphrase_is_asked_for_once(signer, form):
    plain, signer.key = signer.key, signer.folder / "encrypted"
    source = ["-inkey" if "pkcs12" in form else "-in", plain]
    run("openssl", *form.split(), *source, "-passout", "pass:secret", "-out", signer.key)
    assert (
        signer.sign_file(input="secret\n", start_new_session=True).stderr.count("Passphrase") == 1
    )
    for typed in ("wrong\n", ""):
        refusal = signer.sign_file(input=typed, start_new_session=True, status=1).stderr
        assert "passphrase is wrong" in refusal
        assert refusal.count("Passphrase") == 1


def test_a_public_key_cannot_sign(signer):
    signer.key = signer.pubkey
    assert "holds no private key" in signer.sign_file(status=1).stderr


def test_a_keyward_key_says_why_it_cannot_be_used(ipc_site):
    signer = Signer(ipc_site.folder)
    signer.input.write_bytes(b"kernel")
    shutil.copy(ipc_site.genkey("ed25519"), signer.key)
    assert "OPENSSL_CONF" in signer.sign_file(status=1).stderr
    ipc_site.keyd.stop()
    assert str(ipc_site.socket) in signer.sign_file(config=ipc_site.config, status=1).stderr
    assert not signer.signed.exists()


def test_progress_is_shown_on_a_terminal_and_nowhere_else(signer):
    assert signer.verify_file().stderr == ""
    ours, theirs = pty.openpty()
    command = [IMAGE, "verify", "--pubkey", signer.pubkey, "--in", signer.signed]
    subprocess.run(command, env=environment(IMAGE), stderr=theirs, check=True)
    shown = b""
    while not shown.endswith(b"\033[K"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"####] 100%" in shown
