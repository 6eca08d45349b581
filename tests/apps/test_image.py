"""Signed images: the format of docs/reference/images.md, and what verifying refuses."""

import json
import os

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from harness import image_format
from harness.counters import backend_performs
from harness.image_format import HASHES, HEADER, PAYLOAD_OFFSET
from harness.images import IMAGE, KEY_TYPES, Signer, payload_of
from harness.product import FIXTURES, PROGRAMS, REPOSITORY, require, run
from harness.site import Site

BLOCK = 80 * 1024


def flipped(image, bit):
    changed = bytearray(image)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


@pytest.mark.parametrize("name", HASHES)
@pytest.mark.parametrize("key_type", KEY_TYPES)
def test_an_independent_implementation_agrees_both_ways(tmp_path, key_type, name):
    signer, payload = Signer(tmp_path, key_type), payload_of(10_001)
    ours = signer.sign(payload, "--hash", name, "--block-size", "1K")
    theirs = image_format.sign(signer.private, payload, name, 1024)
    assert image_format.verify(signer.private.public_key(), ours) == payload
    assert signer.verify(theirs) == payload
    assert ours == theirs or key_type.startswith("p")
    with pytest.raises(InvalidSignature):
        image_format.verify(signer.private.public_key(), flipped(ours, 8 * len(ours) - 1))


@pytest.mark.parametrize("size", [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK, 2 * BLOCK + 1])
def test_the_defaults_are_sha3_384_and_80_kib_at_every_edge(tmp_path, size):
    signer, payload = Signer(tmp_path), payload_of(size)
    image = signer.sign(payload)
    assert image == image_format.sign(signer.private, payload, "sha3-384", BLOCK)
    assert signer.verify(image) == payload


@pytest.mark.threads
@pytest.mark.parametrize("block_size", [64, 1000, BLOCK, 1 << 20, 1 << 24])
def test_the_result_is_the_same_for_any_thread_count(tmp_path, block_size):
    signer, payload = Signer(tmp_path), payload_of(4_000_003)
    expected = image_format.sign(signer.private, payload, "sha256", block_size)
    for threads in (1, 2, 3, 200):
        options = ["--hash", "sha256", "--block-size", block_size, "--threads", threads]
        assert signer.sign(payload, *options) == expected
        assert signer.verify(expected, "--threads", threads) == payload


@pytest.mark.parametrize("key_type", ["ed25519", "p256", "rsa2048"])
def test_a_bit_changed_in_any_part_is_refused_with_no_output(tmp_path, key_type):
    signer = Signer(tmp_path, key_type)
    image = signer.sign(payload_of(3000), "--block-size", "1K")
    signature_end = HEADER.size + HEADER.unpack_from(image)[4]
    edges = [HEADER.size, signature_end, PAYLOAD_OFFSET, PAYLOAD_OFFSET + 1024]
    places = [*range(0, 32, 2), 32, 79, 80, len(image) - 1, *edges, *(edge - 1 for edge in edges)]
    for place in places:
        assert signer.refusal(flipped(image, 8 * place + place % 8)).startswith("keyward-image: ")
    assert signer.verify(image) == payload_of(3000)


def test_every_changed_bit_is_refused_by_the_verifier(tmp_path):
    signer = Signer(tmp_path)
    image = signer.sign(payload_of(150), "--block-size", "64")
    result = run(PROGRAMS / "image_flips", signer.pubkey, signer.signed)
    assert result.stdout == f"accepted as it is, and 0 of {8 * len(image)} changes\n"


def test_the_mirror_of_an_ecdsa_signature_is_refused(tmp_path):
    signer = Signer(tmp_path, "p256")
    image, at = signer.sign(b"kernel"), HEADER.size + 32
    mirror = image_format.ORDERS[256] - int.from_bytes(image[at : at + 32], "big")
    assert "not match" in signer.refusal(image[:at] + mirror.to_bytes(32, "big") + image[at + 32 :])


def test_swapped_cut_and_extended_images_are_refused_by_cause(tmp_path):
    signer = Signer(tmp_path)
    image = signer.sign(payload_of(3 * BLOCK))
    prefix, blocks = image[:PAYLOAD_OFFSET], image[PAYLOAD_OFFSET:]
    a, b, c = (blocks[at : at + BLOCK] for at in range(0, 3 * BLOCK, BLOCK))
    two_blocks = prefix[:16] + (2 * BLOCK).to_bytes(8, "little") + prefix[24:]
    for changed, cause in [
        (prefix + b + a + c, "changed after signing"),
        (prefix + a + a + c, "changed after signing"),
        (two_blocks + a + b, "changed after signing"),
        (prefix + a + b, "cut short"),
        (image[:-1], "cut short"),
        (prefix, "cut short"),
        (prefix[:100], "cut short"),
        (b"", "not a signed image"),
        (blocks, "not a signed image"),
        (image + b"\0", "too long"),
        (image + c, "too long"),
        (image[:8] + b"\2" + image[9:], "format version 2"),
    ]:
        assert cause in signer.refusal(changed)


@pytest.mark.parametrize("key_type", ["ed25519", "p256", "rsa2048"])
def test_another_key_is_refused_even_under_the_right_name(tmp_path, key_type):
    signer, other = Signer(tmp_path, key_type), Signer(tmp_path, key_type, "other")
    genuine, forged = signer.sign(b"kernel"), other.sign(b"kernel")
    assert "another key" in signer.refusal(forged)
    assert "does not match" in signer.refusal(genuine[: HEADER.size] + forged[HEADER.size :])


@pytest.mark.parametrize(
    ("pairing", "key_type"),
    [
        *(("ipc", key_type) for key_type in ("ed25519", "p256", "rsa2048")),
        *(("tpm", key_type) for key_type in ("p256", "p521", "rsa2048")),
        ("ipc+tpm", "p384"),
        ("inproc", "ed25519"),
    ],
)
def test_an_image_costs_one_backend_operation_and_verifying_none(pairing, key_type):
    with Site(pairing) as site:
        signer, payload = Signer(site.folder), payload_of(20 * BLOCK)
        signer.key = site.genkey(key_type)
        site.openssl("pkey", "-in", signer.key, "-pubout", "-out", signer.pubkey)
        with backend_performs(site, sign=1):
            image = signer.sign(payload, config=site.config)
        with backend_performs(site):
            signer.verify_file(config=site.config)
        assert (
            image_format.verify(load_pem_public_key(signer.pubkey.read_bytes()), image) == payload
        )


def peak_mebibytes(*arguments):
    """Of everything that is resident, which the heap is a part of."""
    command = ["time", "--format=%M", IMAGE, *arguments, "--threads", 4096]
    return int(run(*command, timeout=900).stderr.split()[-1]) / 1024


# The sanitizers take far more than the limit for themselves.
@pytest.mark.unsanitized
def test_a_10_gib_image_needs_under_64_mib_with_any_number_of_threads(tmp_path):
    signer, size, marked = Signer(tmp_path), 10 << 30, 9 << 30
    with signer.input.open("wb") as sparse:
        sparse.truncate(size)
        os.pwrite(sparse.fileno(), b"mark", marked)
    require(signer.input.stat().st_blocks < 1 << 20, "this file system has no holes")
    signing = [
        "--key",
        signer.key,
        "--in",
        signer.input,
        "--out",
        signer.signed,
        "--hash",
        "sha256",
    ]
    verifying = ["--pubkey", signer.pubkey, "--in", signer.signed]

    assert peak_mebibytes("sign", *signing) < 64
    assert peak_mebibytes("verify", *verifying, "--out", signer.output) < 64
    with signer.output.open("rb") as output, signer.signed.open("r+b") as signed:
        assert signer.output.stat().st_size == size
        assert os.pread(output.fileno(), 6, marked - 1) == b"\0mark\0"
        os.pwrite(signed.fileno(), b"M", PAYLOAD_OFFSET + marked)
    assert "changed after signing" in signer.verify_file(status=1, timeout=900).stderr

    os.truncate(signer.input, 256 << 20)
    assert 16 < peak_mebibytes("sign", *signing, "--block-size", "16M") < 64
    assert peak_mebibytes("sign", *signing, "--block-size", "64") < 64


@pytest.mark.parametrize("key_type", ["ed25519", "p256", "rsa2048"])
def test_version_1_images_verify(tmp_path, key_type):
    image, output = FIXTURES / f"image-1/{key_type}.signed", tmp_path / "output"
    run(IMAGE, "verify", "--pubkey", image.with_suffix(".pub"), "--in", image, "--out", output)
    assert output.read_bytes() == bytes(range(200))


def test_inspect_shows_the_header(tmp_path):
    signer = Signer(tmp_path, "p384")
    signer.sign(payload_of(5000), "--hash", "SHA512", "--block-size", "2KiB")
    key_hash = image_format.key_hash(signer.private.public_key(), "sha512").hex()
    assert json.loads(run(IMAGE, "inspect", "--in", signer.signed, "--json").stdout) == {
        "version": 1,
        "length": 5000,
        "blocks": 3,
        "block_size": 2048,
        "hash": "sha512",
        "signature": "ecdsa",
        "signature_size": 96,
        "key_hash": key_hash,
    }
    text = run(IMAGE, "inspect", signer.signed).stdout
    assert key_hash in text
    assert "not verified" in text


@pytest.mark.unsanitized
def test_the_verifier_builds_for_bare_risc_v_and_needs_only_memory_functions(tmp_path):
    sources = sorted((REPOSITORY / "apps/image/portable").glob("*.c"))
    target = ["--target=riscv64-unknown-elf", "-ffreestanding", "-nostdlibinc", "-std=c11"]
    run("clang", *target, "-O2", "-Wall", "-Werror", "-c", *sources, cwd=tmp_path)
    symbols = [line.split() for line in run("nm", *tmp_path.glob("*.o")).stdout.splitlines()]
    needed = {words[1] for words in symbols if words[:1] == ["U"]}
    assert "kw_image_tree_finish" in needed
    assert needed - {words[2] for words in symbols if len(words) == 3} <= {
        "memcmp",
        "memcpy",
        "memset",
    }
