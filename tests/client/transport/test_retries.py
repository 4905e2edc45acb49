import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_status import rpc_status

from conceptserve import AsyncClient, Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1 import concept_service_pb2_grpc as pb_grpc
from tests.support.servers import dead_address


class Flaky(pb_grpc.ConceptServiceServicer):
    """Fails with each of `failures`, a code and a retry delay in seconds, and then answers."""

    def __init__(self):
        self.failures, self.calls = [], 0

    def GetModel(self, request, context):
        self.calls += 1
        if self.failures:
            code, delay = self.failures.pop(0)
            status = status_pb2.Status(code=code.value[0], message="Not now.")
            if delay is not None:
                status.details.add().Pack(
                    error_details_pb2.RetryInfo(retry_delay={"seconds": delay})
                )
            context.abort_with_status(rpc_status.to_status(status))
        return pb.GetModelResponse(model={"name": "cells"})


@pytest.fixture
def flaky():
    service, server = Flaky(), grpc.server(ThreadPoolExecutor(1))
    pb_grpc.add_ConceptServiceServicer_to_server(service, server)
    service.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield service
    server.stop(None)


@pytest.fixture(params=["sync", "async"])
def get_model(request):
    def blocking(address, **options):
        with Client(address, **options) as client:
            return client.get_model()

    async def awaited(address, **options):
        async with AsyncClient(address, **options) as client:
            return await client.get_model()

    return blocking if request.param == "sync" else lambda *a, **k: asyncio.run(awaited(*a, **k))


@pytest.mark.parametrize(
    "failure",
    [
        (StatusCode.UNAVAILABLE, None),
        (StatusCode.CANCELLED, None),
        (StatusCode.RESOURCE_EXHAUSTED, 0),
    ],
)
def test_a_passing_failure_is_retried(flaky, get_model, failure):
    flaky.failures = [failure]
    assert (get_model(flaky.address).name, flaky.calls) == ("cells", 2)


@pytest.mark.parametrize(
    "failure",
    [
        (StatusCode.INVALID_ARGUMENT, None),
        (StatusCode.INTERNAL, None),
        (StatusCode.RESOURCE_EXHAUSTED, None),  # Too large, not too busy.
        (StatusCode.RESOURCE_EXHAUSTED, 3600),  # Past the deadline.
    ],
)
def test_other_failures_are_not(flaky, get_model, failure):
    flaky.failures = [failure]
    with pytest.raises(ConceptServeError) as raised:
        get_model(flaky.address)
    assert (raised.value.code, flaky.calls) == (failure[0], 1)


def test_retries_run_out(flaky, get_model):
    flaky.failures = [(StatusCode.UNAVAILABLE, None)] * 9
    with pytest.raises(ConceptServeError):
        get_model(flaky.address, retries=1)
    assert flaky.calls == 2


def test_an_unreachable_server_is_named(get_model):
    with dead_address() as address, pytest.raises(ConceptServeError, match=address) as raised:
        get_model(address, retries=0)
    assert (raised.value.code, raised.value.reason) == (
        StatusCode.UNAVAILABLE,
        "SERVER_UNREACHABLE",
    )
