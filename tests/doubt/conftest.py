"""Models that say more than their answer: uncertainty, proposals, rejection and likely mistakes."""

import pytest

from conceptserve import Client
from tests.support.doubt import doubting_models
from tests.support.servers import server_process


@pytest.fixture(scope="session")
def models():
    return doubting_models()


@pytest.fixture(scope="session")
def served(models):
    audit = ("--audit-log", models / "audit.jsonl")
    with server_process(models / "bundles", *audit, http_port=0) as running:
        yield running


@pytest.fixture(scope="module")
def client(served):
    with Client(served.address) as connected:
        yield connected
