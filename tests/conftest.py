import functools
from contextlib import ExitStack

import pytest
from harness.site import PAIRINGS, Site


@pytest.fixture
def site():
    """A site on `inproc`. `site.keyd.start()` adds keyd."""
    with Site("inproc") as made:
        yield made


@pytest.fixture
def ipc_site():
    with Site("ipc") as made:
        yield made


@pytest.fixture(scope="module")
def sites():
    """Gives a module's one site for a pairing, because starting one is slow under emulation."""
    with ExitStack() as made:
        yield functools.cache(lambda pairing: made.enter_context(Site(pairing)))


@pytest.fixture(params=PAIRINGS)
def each_site(request):
    with Site(request.param) as made:
        yield made
