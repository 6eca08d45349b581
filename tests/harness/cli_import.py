"""What the tests of `keyward import` share."""

import hashlib

from harness.cli import snapshot
from harness.product import run

PASSPHRASE = "correct horse"
ENCRYPT = ["-passout", f"pass:{PASSPHRASE}"]


def fingerprint(ordinary):
    public = run("openssl", "pkey", "-in", ordinary, "-pubout", "-outform", "DER", text=False)
    return f"sha256:{hashlib.sha256(public.stdout).hexdigest()}"


def convert(ordinary, command, *options):
    path = ordinary.with_name("converted")
    run("openssl", command, "-in", ordinary, "-out", path, *options)
    return path


def certificate(ordinary, form="PEM"):
    path = ordinary.with_name(f"certificate.{form}")
    options = ["-subj", "/CN=test", "-outform", form, "-out", path]
    run("openssl", "req", "-new", "-x509", "-key", ordinary, *options)
    return path


def refusal(site, path, *options, **more):
    before = snapshot(site.folder)
    result = site.keyward("import", path, "--out", site.folder / "new", *options, status=1, **more)
    assert snapshot(site.folder) == before
    return result.stderr
