"""No command prints or writes the private part of a sealed key, or the secret of a root."""

import base64
import os
import re
import shutil
import subprocess

import pytest
from harness.cli import fields, genroot, pem_body, read_slots
from harness.product import KEYWARD, as_user, environment, require, run


def root_secret(root):
    return fields(pem_body(root, "KEYWARD ROOT"))[-1]


def unseal(key, root):
    """The PKCS#8 key in the first slot, found from the format alone. GCM encrypts as CTR does."""
    blob = read_slots(key)[0][3]
    options = ["digest:SHA256", f"hexkey:{root_secret(root).hex()}", f"hexsalt:{blob[:32].hex()}"]
    options = [word for each in [*options, "info:keyward slot"] for word in ("-kdfopt", each)]
    derived = run("openssl", "kdf", "-keylen", 44, "-binary", *options, "HKDF", text=False).stdout
    cipher = ["-aes-256-ctr", "-K", derived[:32].hex(), "-iv", derived[32:].hex() + "00000002"]
    return run("openssl", "enc", "-d", *cipher, input=blob[32:-16], text=False).stdout


def private_part(pkcs8, key_type):
    inner = fields(pkcs8)[2]
    return inner[2:] if key_type == "ed25519" else fields(inner)[1 if key_type == "p256" else 4]


def holds(data, secret):
    """Looks for the middle of the secret as bytes, in hex, and in base64 at each alignment."""
    forms = [secret[4:28], secret[4:28].hex().encode(), secret[4:28].hex().upper().encode()]
    forms += [base64.b64encode(secret[start : start + 24]) for start in (3, 4, 5)]
    return any(form in data or form in re.sub(rb"[\s:]", b"", data) for form in forms)


def written_by(site, *command, status=0):
    """Every byte that the command writes to a file or a stream, even one that it then deletes."""
    log = site.folder / "trace"
    calls = "trace=write,writev,pwrite64,pwritev,pwritev2"
    run("strace", "-o", log, "-xx", "-s", 1 << 20, "-e", calls, *command, status=status, text=False)
    return bytes.fromhex("".join(re.findall(r"\\x(..)", log.read_text())))


@pytest.mark.parametrize("key_type", ["p256", "rsa2048", "ed25519"])
def test_no_command_prints_or_writes_a_secret(ipc_site, key_type):
    require(shutil.which("strace") and os.geteuid() == 0, "needs strace, and root to trace with it")
    site, recovery = ipc_site, genroot(ipc_site)
    ordinary, root = site.ordinary_key(key_type), site.folder / "inproc.root"
    imported, born, shared = (site.folder / name for name in ("imported", "born", "shared"))

    def keyward(*arguments, status=0):
        return written_by(site, KEYWARD, "--config", site.config, *arguments, status=status)

    output = keyward("import", ordinary, "--out", imported, "--for", "inproc,ipc")
    output += keyward("genkey", "--type", key_type, "--out", born, "--for", "inproc")
    output += keyward("genkey", "--type", key_type, "--out", shared, "--for", "inproc,ipc")
    secrets = [private_part(unseal(key, root), key_type) for key in (imported, born, shared)]
    os.link(imported, site.folder / "link")
    for key in (imported, born):
        output += keyward("reseal", key, "--add", f"ipc,root:{recovery}", "--drop", "inproc")
        output += keyward("reseal", key, "--add", "inproc", status=1)
        output += keyward("import", key, "--out", site.folder / "again", status=1)
        output += keyward("show", key) + keyward("show", key, "--json")
    output += keyward("show", ordinary, status=1) + keyward("show", root, status=1)
    output += keyward("stats") + keyward("init", site.folder, "--force")
    output += site.keyd.log.read_bytes()

    assert b"BEGIN KEYWARD PRIVATE KEY" in output and b"Fingerprint" in output
    assert not any(holds(output, each) for each in [*secrets, *map(root_secret, [root, recovery])])
    for form in (["-outform", "PEM"], ["-outform", "DER"], ["-text", "-noout"]):
        assert holds(written_by(site, "openssl", "pkey", "-in", ordinary, *form), secrets[0])


def test_the_command_cannot_be_dumped(site):
    """The kernel shows this by giving the process's files in /proc to root."""
    user = "daemon" if os.geteuid() == 0 else None
    pipe = site.folder / "pipe"
    os.mkfifo(pipe)
    pipe.chmod(0o666)

    def owner_while_it_reads(*command):
        quiet = {"stderr": subprocess.DEVNULL, "env": environment(command[0]), **as_user(user)}
        with subprocess.Popen([*command, pipe], **quiet) as process, pipe.open("w"):
            return os.stat(f"/proc/{process.pid}/mem").st_uid

    assert owner_while_it_reads(KEYWARD, "show") == 0
    assert owner_while_it_reads("cat") != 0
