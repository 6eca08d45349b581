"""`openssl speed` measures the backend, and not the default provider."""

import pytest
from harness.counters import keyd_performs, operations
from harness.holders import holder_of
from harness.site import PAIRINGS, Site

# The operation that keyd counts, by the name that `speed` has for the algorithm.
ALGORITHMS = {
    "rsa2048": "sign",
    "ecdsap256": "sign",
    "ed25519": "sign",
    "ecdhp256": "derive",
    "ecdhx25519": "derive",
}
WITH_TPM = [pairing for pairing in PAIRINGS if holder_of(pairing) == "tpm"]
# The TPM's command, by the label that `speed` gives the loop: RSA signing, ECDSA signing and ECDH.
TPM_COMMANDS = {"+R1": "RSA_Decrypt", "+R5": "Sign", "+R7": "ECDH_ZGen"}


def loops(site, config, *arguments):
    """Runs `speed` and gives the number of operations in each timed loop, by its label."""
    options = ["-elapsed", "-seconds", "1", "-mr", "-provider", "keyward"]
    result = site.openssl("speed", *options, *arguments, config=config)
    assert "error" not in result.stderr.lower() and "fail" not in result.stderr.lower()
    lines = [line.split(":") for line in result.stderr.splitlines() if line.startswith("+R")]
    return {label: int(count) for label, count, *_ in lines}


def speed(site, config, algorithm):
    """The number of operations in the first loop, which is the private one."""
    return next(iter(loops(site, config, algorithm).values()))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_private_operation_that_speed_counts_reaches_keyd(ipc_site, algorithm):
    counted = speed(ipc_site, ipc_site.all_keys, algorithm)
    # `speed` also tries the operation before it starts the clock.
    assert 0 < counted <= operations(ipc_site)[ALGORITHMS[algorithm]] <= counted + 4


@pytest.mark.unsanitized
@pytest.mark.parametrize("pairing", WITH_TPM)
def test_every_private_operation_that_speed_counts_reaches_the_tpm(pairing):
    with Site(pairing) as site:
        counted = loops(site, site.all_keys, "rsa2048", "ecdsap256", "ecdhp256")
        done = site.tpm.private_operations()
    for label, command in TPM_COMMANDS.items():
        assert 0 < counted[label] <= done[command] <= counted[label] + 4, (counted, done)


def test_speed_in_key_files_mode_measures_the_default_provider(ipc_site):
    with keyd_performs(ipc_site):
        assert speed(ipc_site, ipc_site.config, "ecdhp256") > 0


def test_speed_multi_reaches_keyd_from_its_forked_children(ipc_site):
    options = ["-elapsed", "-seconds", "1", "-multi", "2", "-provider", "keyward"]
    result = ipc_site.openssl("speed", *options, "ecdhx25519", config=ipc_site.all_keys)
    counts = [int(line.split(":")[1]) for line in result.stderr.splitlines() if line[:2] == "+R"]
    assert len(counts) == 2
    assert operations(ipc_site)["derive"] >= sum(counts) > 0


def test_speed_measures_inproc_without_keyd(ipc_site):
    ipc_site.switch("inproc")
    with keyd_performs(ipc_site):
        assert speed(ipc_site, ipc_site.all_keys, "ecdhp256") > 0
