"""`openssl speed` measures the backend, and not the default provider."""

import pytest
from harness.counters import keyd_performs, operations

# The operation that keyd counts, by the name that `speed` has for the algorithm.
ALGORITHMS = {
    "rsa2048": "sign",
    "ecdsap256": "sign",
    "ed25519": "sign",
    "ecdhp256": "derive",
    "ecdhx25519": "derive",
}


def speed(site, config, *arguments):
    """Runs `speed` and gives the number of operations in its first timed loop, the private one."""
    options = ["-elapsed", "-seconds", "1", "-mr", "-provider", "keyward"]
    result = site.openssl("speed", *options, *arguments, config=config)
    assert "error" not in result.stderr.lower() and "fail" not in result.stderr.lower()
    counts = [line.split(":")[1] for line in result.stderr.splitlines() if line.startswith("+R")]
    return int(counts[0])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_private_operation_that_speed_counts_reaches_keyd(ipc_site, algorithm):
    counted = speed(ipc_site, ipc_site.all_keys, algorithm)
    # `speed` also tries the operation before it starts the clock.
    assert 0 < counted <= operations(ipc_site)[ALGORITHMS[algorithm]] <= counted + 4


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
