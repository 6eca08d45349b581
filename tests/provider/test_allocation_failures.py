"""A failed allocation gives an error, never a crash, a leak or a wrong result.

tests/life_cycle/starve.c makes the trials and judges each. KEYWARD_TRIALS=100000 tries every one.
"""

import os
from collections import Counter

import pytest
from harness.product import BUILD, run

STARVE = BUILD / "tests/life_cycle/starve"
SEED = 1
TRIALS = int(os.environ.get("KEYWARD_TRIALS", "25"))
EVERY_ONE = 100_000

# Choosing decoders is OpenSSL's own affair, and its thousands of allocations would fill the sample.
SPARED = ["OSSL_DECODER_CTX_new_for_pkey"]

pytestmark = [
    pytest.mark.parametrize("key_type", ["p256", "rsa2048", "ed25519", "x25519"]),
    pytest.mark.parametrize("pairing", ["inproc", "ipc"]),
]


def outcomes(site, key_type, allocator, trials):
    twin = site.ordinary_key(key_type, f"{key_type}-{allocator}.pem")
    key = site.import_key(twin, f"{key_type}-{allocator}.key")

    def operations():
        return sum(site.stats()["operations"].values()) if site.pairing == "ipc" else 0

    before = operations()
    result = run(STARVE, allocator, site.config, key, twin, SEED, trials, *SPARED, timeout=600)
    words = result.stdout.split()
    if site.pairing == "ipc":
        assert operations() >= before + len(words)
    return Counter(words)


def test_each_failure_of_our_own_allocations_is_a_clean_error(sites, pairing, key_type):
    seen = outcomes(sites(pairing), key_type, "libc", EVERY_ONE)
    assert seen["refused"] > 0
    assert seen["silent"] == 0


def test_failures_of_libcryptos_allocator_do_no_harm(sites, pairing, key_type):
    # Some of OpenSSL's functions fail without queueing an error, so "silent" is allowed.
    assert outcomes(sites(pairing), key_type, "libcrypto", TRIALS)["refused"] > 0
