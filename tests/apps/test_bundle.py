"""`keyward-image bundle`, and what `inspect` and `verify` make of a bundle."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from harness import image_format
from harness.bundle_format import Part, flipped, kernel_header, payload
from harness.images import IMAGE, Signer, payload_of
from harness.product import FIXTURES, run

pytestmark = pytest.mark.quick

KERNEL = Part(kernel_header(0x200001) + payload_of(100_001), 0x80400000, 0x200001)
INITRD = Part(payload_of(70_003), 0x80800000)
DTB = Part(b"\xd0\x0d\xfe\xed tree", 0x80A00000)


@pytest.fixture
def signer(tmp_path):
    for name, part in {"kernel": KERNEL, "initrd": INITRD, "dtb": DTB}.items():
        (tmp_path / name).write_bytes(part.data)
    return Signer(tmp_path)


def bundle(signer, *arguments, out="signed", status=0):
    options = ["--key", signer.key, "--out", out, *arguments]
    return run(IMAGE, "bundle", *options, cwd=signer.folder, status=status)


def test_a_bundle_is_what_the_reference_says_and_its_text_stays_text(signer):
    cmdline = '-x a="b c" \\n %s'
    parts = ["--dtb", "dtb", "--initrd", "initrd", "--kernel", "kernel"]
    bundle(signer, *parts, "--cmdline", cmdline, "--version", 2**64 - 1)
    expected = payload(2**64 - 1, cmdline.encode(), kernel=KERNEL, initrd=INITRD, dtb=DTB)
    assert signer.signed.read_bytes() == image_format.sign(signer.private, expected)
    assert f"Command line:    {cmdline}\n" in signer.verify_file().stdout
    shown = json.loads(run(IMAGE, "inspect", "--json", signer.signed).stdout)["bundle"]
    assert (shown["version"], shown["cmdline"]) == (2**64 - 1, cmdline)
    assert [tuple(part.values()) for part in shown["parts"]] == [
        ("kernel", 100_065, 0x80400000, 0x200001),
        ("initrd", 70_003, 0x80800000, 70_003),
        ("dtb", 9, 0x80A00000, 9),
    ]


def test_the_test_vector_of_a_bundle_holds():
    pubkey, vector = (FIXTURES / "bundle-1" / name for name in ("ed25519.pub", "ed25519.bundle"))
    public = serialization.load_pem_public_key(pubkey.read_bytes())
    parts = {"kernel": Part(b"kernel", 0x80400000), "initrd": Part(b"initrd", 0x80600000)}
    assert image_format.verify(public, vector.read_bytes()) == payload(7, b"quiet", **parts)
    assert "Bundle version:  7\n" in run(IMAGE, "verify", "--pubkey", pubkey, vector).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (payload(initrd=INITRD), "no kernel"),
        (payload(kernel=KERNEL, initrd=Part(b"x", 0x80600000)), "overlap"),
        (payload(kernel=Part(b"x", 0x80401000)), "misaligned"),
        (payload(kernel=Part(b"x", 0x80400000, 2**64 - 0x80400000)), "out of range"),
        (payload(kernel=Part(b"xy", 0x80400000, 1)), "out of range"),
        (payload(kernel=KERNEL) + b"x", "add up"),
        (payload(kernel=KERNEL)[:-1], "add up"),
        (payload(cmdline=b"a\0b", kernel=KERNEL), "malformed"),
        (payload(cmdline=b"a\x1b", kernel=KERNEL), "malformed"),
        (payload(cmdline=b"a" * 1024, kernel=KERNEL), "malformed"),
        *((flipped(payload(kernel=KERNEL), at), "malformed") for at in (24, 32, 48, 64, 160)),
        (flipped(payload(kernel=KERNEL), 8), "unknown format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_signed_bundle_that_cannot_boot_does_not_verify(signer, content, cause):
    assert cause in signer.refusal(image_format.sign(signer.private, content))
    assert cause in run(IMAGE, "inspect", signer.signed, status=1).stderr


@pytest.mark.parametrize(
    ("content", "arguments", "status", "cause"),
    [
        (b"", [], 1, "is empty"),
        (b"\x1f\x8b\x08", [], 1, "gunzip"),
        (b"\x7fELF", [], 1, "flat binary"),
        (b"x", ["--dtb", "initrd"], 1, "not a compiled device tree"),
        (b"x", ["--initrd", "absent"], 1, "cannot read absent"),
        (b"x", ["--initrd", "signer.key"], 1, "--initrd is the key itself"),
        (b"x", ["--load-address", "0x80401000"], 1, "multiple of 2 MiB"),
        (b"x", ["--cmdline", "a\r"], 2, "printable ASCII"),
        (b"x", ["--cmdline", "a" * 1024], 2, "at most 1023"),
        (b"x", ["stray"], 2, "unexpected argument"),
        *((b"x", ["--version", bad], 2, "whole number") for bad in ("", "-1", "1.2", 2**64)),
    ],
)
def test_bad_input_is_named_and_leaves_no_bundle(signer, content, arguments, status, cause):
    (signer.folder / "kernel").write_bytes(content)
    assert cause in bundle(signer, "--kernel", "kernel", *arguments, status=status).stderr
    assert not signer.signed.exists()


def test_a_bundle_replaces_no_part_and_is_as_private_as_any(signer):
    parts, initrd = ["--kernel", "kernel", "--initrd", "initrd"], signer.folder / "initrd"
    assert "is an input" in bundle(signer, *parts, out="initrd", status=1).stderr
    assert initrd.read_bytes() == INITRD.data
    initrd.chmod(0o600)
    bundle(signer, *parts)
    assert signer.signed.stat().st_mode & 0o777 == 0o600


def test_the_options_of_bundle_leave_those_of_sign_their_short_forms(signer):
    run(IMAGE, "sign", "-k", signer.key, "-i", "kernel", "-o", "signed", cwd=signer.folder)
    assert signer.verify(signer.signed.read_bytes()) == KERNEL.data
