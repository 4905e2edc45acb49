"""Requests that are still arriving, sent in part over real connections."""

import asyncio
import socket
import sys
import time
import tracemalloc
from contextlib import closing, suppress

import pytest

from benchmarks.scenarios.troubles import SERVICE, stalled_uploads
from benchmarks.serving.connections import Grpc
from conceptserve import Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._decision import Engine
from conceptserve_server._process import ConnectionMeter
from tests.support.bundles import picture
from tests.support.servers import server_in_loop, server_process, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes")


@pytest.fixture(scope="module")
def impatient(image_bundle):
    with server_process(image_bundle, stall_seconds=1) as server:
        yield server


@pytest.fixture(scope="module")
def small(image_bundle):
    """Would wait an hour for a stalled upload, but has room for only 8 MB."""
    limits = {"max_queued_bytes": 8_000_000, "max_queued_requests": 2, "stall_seconds": 3600}
    with server_process(image_bundle, **limits) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("rpc", ["Predict", "Intervene"])
def test_an_upload_that_stalls_is_told_so(impatient, rpc):
    with stalled_uploads(impatient, 2, size=1000, rpc=rpc) as told:
        wait_until(lambda: len(told) == 2)
    assert all("has stalled" in each for each in told)
    assert "Traceback" not in impatient.log


def test_a_slow_upload_and_an_idle_stream_outlast_the_limit(impatient):
    with (
        closing(Grpc(impatient.port, SERVICE + "Predict")) as link,
        Client(impatient.address) as client,
    ):
        send = link._link.sendall

        class Slow:
            recv, shutdown, close = link._link.recv, link._link.shutdown, link._link.close

            def sendall(self, content):
                for start in range(0, len(content), 500):
                    send(content[start : start + 500])
                    time.sleep(0.1 * (len(content) > 500))

        with client.stream() as stream:
            first, link._link = stream.predict(picture(side=64)).result(), Slow()
            link.send(None, pb.PredictRequest(image=picture(side=64)).SerializeToString())
            ((_, reply),) = link.receive()
            assert pb.PredictResponse.FromString(reply).prediction.label == first.label
            assert stream.intervene(first, {}).result().label == first.label


def test_stalled_uploads_take_no_place_in_the_queue(small):
    with stalled_uploads(small, 20, size=1000) as told, Client(small.address, retries=0) as client:
        time.sleep(0.5)
        assert client.predict(picture()).label
        assert not told


@pytest.mark.parametrize("rpc", ["Predict", "Intervene", "Review"])
def test_bytes_that_are_still_arriving_count(small, rpc):
    with stalled_uploads(small, 8, size=6_000_000, rpc=rpc) as told:
        # Only two halves fit, and one more goes uncounted if its port was used a moment ago.
        wait_until(lambda: len(told) >= 5)
        with Client(small.address, retries=99) as client:
            assert client.predict(picture(side=300)).label
    assert all("has stalled" in each or "overloaded" in each for each in told)
    assert "Traceback" not in small.log


def test_an_idle_stream_keeps_nothing_of_its_last_image(image_bundle):
    image = picture(side=1000)

    def held():
        """The blocks as large as the image that Python has made since tracing began."""
        return sum(each.size >= len(image) for each in tracemalloc.take_snapshot().traces)

    def open_a_stream(address):
        link = Grpc(int(address.rpartition(":")[2]), SERVICE + "Review", streamed=True)
        link.send(None, pb.ReviewRequest(predict={"image": image}).SerializeToString())
        assert pb.ReviewResponse.FromString(link.receive()[0][1]).predict.prediction.label
        return link

    async def scenario():
        async with server_in_loop(Engine(image_bundle)) as (client, _):
            links = [await asyncio.to_thread(open_a_stream, client._address) for _ in range(3)]
            await client.list_models()
            count = held()
            for link in links:
                link.close()
            return count

    tracemalloc.start()
    try:
        assert asyncio.run(scenario()) == 0
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_meter_counts_a_connections_bytes_while_it_is_open(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with listener, socket.create_connection(listener.getsockname()[:2]) as caller:
        port, meter = caller.getsockname()[1], ConnectionMeter()
        peer = f"ipv6:%5B::1%5D:{port}" if ":" in host else f"ipv4:{host}:{port}"
        with listener.accept()[0] as accepted:
            for total in (700, 1400):
                caller.sendall(bytes(700))
                accepted.recv(700, socket.MSG_WAITALL)
                assert meter.received({peer}) == {peer: total}
        assert meter.received({peer}) == {}


@pytest.mark.slow
def test_a_stream_whose_caller_takes_no_replies_gives_up_its_place(image_bundle):
    limits = {"max_queued_other_requests": 1, "stall_seconds": 0.02}
    with server_process(image_bundle, **limits) as server, Client(server.address) as client:

        def is_let_in():
            with suppress(ConceptServeError), client.stream() as stream:
                return stream.predict(picture()).result()

        with closing(Grpc(server.port, SERVICE + "Review", streamed=True)) as link:
            link._link.sendall(
                bytes([0, 0, 6, 4, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0])
            )  # A window of 0.
            link.send(None, pb.ReviewRequest(predict={"image": picture()}).SerializeToString())
            wait_until(lambda: server.metric("conceptserve_requests_total", rpc="Review.predict"))
            assert wait_until(is_let_in).label
        assert "Traceback" not in server.log
