"""The schemes of docs/performance/blocks.md refuse what they claim to, under each backend."""

import functools

import pytest
from harness.counters import backend_performs, backend_performs_at_least
from harness.product import BUILD, PROGRAMS, run
from harness.site import Site

SCHEMES = [1, 2, 3]
GENUINE = "accepted 'genuine contents'"
CASES = [("inproc", 4096), ("ipc", 65536), ("tpm", 4096)]


def make_users(site, *names):
    for name in names:
        key = site.genkey("p256", f"{name}.key")
        site.openssl("pkey", "-in", key, "-pubout", "-out", key.with_suffix(".pub"))


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case[0])
def outcomes(request):
    """Runs tests/programs/block_faults.c once for a scheme. "file" is what the disk stored."""
    pairing, size = request.param

    @functools.cache
    def of(scheme):
        disk = site.folder / "disk"
        disk.unlink(missing_ok=True)
        command = [PROGRAMS / "block_faults", scheme, size, site.folder]
        with backend_performs_at_least(site, sign=1, derive=1):
            output = run(*command, config=site.config).stdout
        return dict(line.split(": ") for line in output.splitlines()) | {"file": disk.read_bytes()}

    with Site(pairing) as site:
        make_users(site, "writer", "reader", "outsider", "stranger")
        yield of


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return request.param


def disks_refusal(scheme):
    return "bad signature" if scheme == 1 else "bad keyed hash"


def test_a_reader_gets_what_a_writer_wrote_and_the_disk_never_sees_it(outcomes, scheme):
    seen = outcomes(scheme)
    assert seen["read"] == GENUINE
    assert len(seen["file"]) > 4 * 4096
    assert b"genuine" not in seen["file"]


def test_an_altered_block_is_refused(outcomes, scheme):
    seen = outcomes(scheme)
    assert seen["altered write"] == seen["redirected write"] == disks_refusal(scheme)
    assert seen["the same write unaltered"] == "accepted"
    assert seen["genuine block planted"] == GENUINE
    assert seen["block moved on the disk"] == "malformed ''"
    reason = "bad ciphertext" if scheme == 3 else "bad signature"
    assert seen["block altered on the disk"] == f"{reason} ''"


def test_a_replayed_write_is_refused(outcomes, scheme):
    seen = outcomes(scheme)
    assert seen["write repeated at once"] == seen["write repeated later"] == "replayed"
    assert seen["write repeated with a new counter"] == disks_refusal(scheme)
    assert seen["read after those"] == GENUINE


def test_an_unknown_writer_is_refused_and_cannot_lock_out_the_real_one(outcomes, scheme):
    seen = outcomes(scheme)
    for attempt in ("stranger's write", "reader's write", "reader's grant"):
        assert seen[attempt] == "unknown writer"
    if scheme != 1:
        assert seen["stranger's exchange"] == "unknown user"
        assert seen["impostor's exchange"] == "bad signature"
    assert seen["impostor's write"] == disks_refusal(scheme)
    assert seen["writer's next write"] == "accepted"
    assert seen["read after impostors"] == GENUINE


def test_a_reader_without_a_wrapped_key_reads_nothing(outcomes, scheme):
    seen = outcomes(scheme)
    assert seen["open"] == "accepted"
    assert seen["outsider's open"] == "no file key"
    assert seen["outsider's open with the reader's grant"] == "no file key"
    assert seen["outsider's read"] == "no file key ''"
    assert seen["outsider's read with a guessed key"] == "bad ciphertext ''"


def test_only_a_signature_catches_a_block_that_the_disk_forged(outcomes, scheme):
    expected = "accepted 'forged contents'" if scheme == 3 else "bad signature ''"
    assert outcomes(scheme)["block forged by the disk"] == expected


def test_the_disk_cannot_choose_the_file_key(outcomes, scheme):
    assert outcomes(scheme)["open with a key that the disk chose"] == "bad signature"


@pytest.mark.parametrize(("scheme", "signatures"), [(1, 1 + 32), (2, 2 + 32), (3, 3)])
def test_only_signed_writes_and_the_exchange_of_keys_reach_the_backend(scheme, signatures):
    files = ["disk", "writer.key", "writer.pub", "reader.key", "reader.pub"]
    command = [BUILD / "bench/block_workload", 0.01, "read", scheme, 4096, *files]
    with Site("ipc") as site:
        make_users(site, "writer", "reader")
        with backend_performs(site, sign=signatures, derive=1):
            run(*command, config=site.config, cwd=site.folder, input="\n")
