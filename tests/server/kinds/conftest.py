import pytest

from conceptserve import Client
from tests.support.kinds import every_kind  # noqa: F401


@pytest.fixture(scope="module")
def client(every_kind):  # noqa: F811
    with Client(every_kind.address) as connected:
        yield connected
