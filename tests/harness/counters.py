"""Proof, from `keyward stats`, of what reached keyd."""

from contextlib import contextmanager

PRIVATE_OPERATIONS = ("sign", "decrypt", "derive")


def operations(site):
    counters = site.stats()["operations"]
    return {name: counters[name] for name in PRIVATE_OPERATIONS}


@contextmanager
def keyd_performs(site, **expected):
    """Checks that keyd does exactly these private operations in the block, and no others."""
    before = operations(site)
    yield
    done = {name: count - before[name] for name, count in operations(site).items()}
    assert done == dict.fromkeys(PRIVATE_OPERATIONS, 0) | expected, f"keyd performed {done}"


@contextmanager
def backend_performs(site, **expected):
    """The same under `ipc`. Under another backend a running keyd must do nothing."""
    if site.keyd.process is None:
        yield
        return
    with keyd_performs(site, **(expected if site.pairing.startswith("ipc") else {})):
        yield
