"""A request that is late or too large fails alone, and its stream carries on."""

import asyncio
import threading
from concurrent.futures import Future

import numpy as np
import pytest

from conceptserve import AsyncClient, Client, ConceptServeError
from conceptserve._transport import MAX_MESSAGE_BYTES
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_server._queues._admission import ENVELOPE_BYTES
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, server_process
from tests.support.streams import mock_server

LIMIT = 4000


def answer(request):
    return pb.ReviewResponse(id=request.id, predict={"prediction": {"label": request.id}})


def answers_the_first_late(requests):
    """Answers the second request at once, and the first only when the third has come."""
    first = next(requests)
    yield answer(next(requests))
    third = next(requests)
    yield from map(answer, (first, third))


def test_a_future_fails_at_the_timeout_and_its_late_reply_does_no_harm():
    with (
        mock_server(answers_the_first_late) as address,
        Client(address, timeout=1) as client,
        client.stream() as stream,
    ):
        late, quick = stream.predict(b"image"), stream.predict(b"image")
        assert late.exception(20).code.name == "DEADLINE_EXCEEDED"
        assert (quick.result().label, stream.predict(b"image").result().label) == ("1", "2")


def test_an_awaited_request_fails_at_the_timeout_and_its_late_reply_does_no_harm():
    async def scenario(address):
        async with AsyncClient(address, timeout=1) as client, client.stream() as stream:
            sent = stream.predict(b"image"), stream.predict(b"image")
            late, quick = await asyncio.gather(*sent, return_exceptions=True)
            return late.code.name, quick.label, (await stream.predict(b"image")).label

    with mock_server(answers_the_first_late) as address:
        assert asyncio.run(scenario(address)) == ("DEADLINE_EXCEEDED", "1", "2")


def test_a_reply_that_arrives_just_as_its_future_expires_does_no_harm(monkeypatch):
    monkeypatch.setattr(Future, "done", lambda self: False)  # As each thread sees it in that race.
    test_a_future_fails_at_the_timeout_and_its_late_reply_does_no_harm()


def test_a_closed_stream_leaves_no_thread(client):
    with client.stream() as stream:
        stream.predict(picture()).result()
        threads = [each for each in threading.enumerate() if each.name.startswith("conceptserve")]
    for thread in threads:
        thread.join(20)
    assert [thread.is_alive() for thread in threads] == [False, False]


@pytest.fixture(scope="module")
def small_server(image_bundle):
    with server_process(image_bundle, max_request_bytes=LIMIT) as running:
        yield running


def blocking(address, images):
    with Client(address, timeout=PATIENCE_S) as client, client.stream() as stream:
        futures = [stream.predict(image) for image in images]
    return [future.exception(0) for future in futures]


def awaited(address, images):
    async def send():
        async with AsyncClient(address, timeout=PATIENCE_S) as client, client.stream() as stream:
            return await asyncio.gather(*map(stream.predict, images), return_exceptions=True)

    return asyncio.run(send())


@pytest.fixture(params=[blocking, awaited])
def reasons_of(request, small_server):
    """Each image's reason on one stream, where a sound picture follows each."""

    def send(images):
        sent = [each for image in images for each in (image, picture())]
        results = request.param(small_server.address, sent)
        reasons = [each.reason if isinstance(each, ConceptServeError) else "" for each in results]
        assert set(reasons[1::2]) == {""}
        return reasons[::2]

    return send


def test_every_size_around_the_servers_two_limits_fails_alone(reasons_of):
    # A PNG can be padded. The second limit is gRPC's, which counts the whole message.
    under = [picture().ljust(size, b"\0") for size in (LIMIT - 1, LIMIT)]
    over = [LIMIT + 1, *range(LIMIT + ENVELOPE_BYTES - 80, LIMIT + ENVELOPE_BYTES + 2)]
    assert reasons_of([*under, *map(bytes, over)]) == ["", ""] + ["REQUEST_TOO_LARGE"] * len(over)


def test_what_no_message_can_hold_fails_alone(reasons_of, tmp_path):
    with (tmp_path / "slide.tif").open("wb") as file:
        file.truncate(MAX_MESSAGE_BYTES + 1)  # Sparse, as the array is: neither takes any room.
    pixels = np.broadcast_to(np.uint16(0), (1 << 28, 1 << 28, 3))
    assert reasons_of([tmp_path / "slide.tif", pixels]) == ["REQUEST_TOO_LARGE"] * 2
