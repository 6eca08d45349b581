import pytest
from harness.product import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=repr)
def release(request):
    """The Build of each release in turn."""
    return request.param
