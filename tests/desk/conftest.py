import pytest

from conceptserve import Client
from tests.support.browsers import browser, desk  # noqa: F401


@pytest.fixture(scope="module")
def client(served):
    with Client(served.address) as connected:
        yield connected
