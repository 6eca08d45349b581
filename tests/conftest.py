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


@pytest.fixture(params=PAIRINGS)
def each_site(request):
    with Site(request.param) as made:
        yield made
