"""Every request on a stream gets exactly one reply or error, whatever goes wrong."""

import asyncio
import threading
from collections import Counter

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve import AsyncClient, Client, ConceptServeError
from conceptserve._results._errors import read_failure
from conceptserve._streams._batches import unpacked
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._decision._engine import Engine
from conceptserve_server._grpc import _answers
from conceptserve_server._grpc._stream_flow import Outbox
from conceptserve_server._queues._batcher import Batcher
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, server_in_loop, server_process
from tests.support.streams import batch, correction, mock_server

REVIEW = "/conceptserve.v1.ConceptService/Review"
LIMIT = 4000
# Stands for bytes that are not UTF-8, which protobuf would not write.
NOT_TEXT = "~~~~"


@pytest.fixture(scope="module")
def small_server(image_bundle):
    limits = {"max_request_bytes": LIMIT, "max_stream_in_flight": 3}
    with server_process(image_bundle, log_requests=True, **limits) as running:
        yield running


@pytest.fixture(scope="module")
def state(small_server):
    with Client(small_server.address) as client:
        return client.predict(picture()).state


def replies_to(address, *messages):
    """Each reply's id, and its error's reason, in order."""
    contents = [m.SerializeToString().replace(NOT_TEXT.encode(), b"\xff" * 4) for m in messages]
    with grpc.insecure_channel(address) as channel:
        call = channel.stream_stream(REVIEW)(iter(contents), timeout=PATIENCE_S)
        received = map(pb.ReviewResponse.FromString, call)
        return [(reply.id, reply.error.reason) for each in received for reply in unpacked(each)]


def test_each_request_of_a_refused_batch_is_answered_counted_and_logged(small_server, state):
    def refusals():
        labels = {"rpc": "Review.intervene", "status": "RESOURCE_EXHAUSTED"}
        logged = small_server.log.count("Review.intervene RESOURCE_EXHAUSTED")
        return small_server.metric("conceptserve_requests_total", **labels), logged

    counted, logged = refusals()
    replies = replies_to(small_server.address, batch(*(correction(n, state) for n in range(40))))
    assert replies == [(str(n), "REQUEST_TOO_LARGE") for n in range(40)]
    assert refusals() == (counted + 40, logged + 40)


def test_a_request_that_does_not_parse_fails_alone_under_its_id(small_server, state):
    message = batch(
        correction("before", state),
        correction("bad", state, case_id=NOT_TEXT),
        batch(correction("nested", state)),
        correction("after", state),
    )
    alone = correction("alone", state, case_id=NOT_TEXT)
    assert sorted(replies_to(small_server.address, message, alone)) == [
        ("after", ""),
        ("alone", "MALFORMED_REQUEST"),
        ("bad", "MALFORMED_REQUEST"),
        ("before", ""),
        ("nested", "MISSING_INPUT"),
    ]


KINDS = st.sampled_from(["sound", "image", "unknown", "nothing", "not text", "large"])


@settings(max_examples=60)
@given(
    st.lists(
        KINDS | st.lists(KINDS | st.lists(KINDS, min_size=1, max_size=2), min_size=1, max_size=6),
        max_size=3,
    )
)
def test_any_mix_of_faults_gives_each_request_one_reply(small_server, state, shapes):
    kinds = {}

    def build(shape):
        if isinstance(shape, list):
            return batch(*map(build, shape))
        kinds[name := str(len(kinds))] = shape
        return {
            "sound": correction(name, state),
            "image": pb.ReviewRequest(id=name, predict={"image": picture()}),
            "unknown": correction(name, state, {"nucleus": True}),
            "nothing": pb.ReviewRequest(id=name),
            "not text": correction(name, state, case_id=NOT_TEXT),
            "large": pb.ReviewRequest(id=name, predict={"image": bytes(LIMIT + 1)}),
        }[shape]

    replies = replies_to(small_server.address, *map(build, shapes))
    assert Counter(name for name, _ in replies) == Counter(kinds.keys())
    assert all(reason for name, reason in replies if kinds[name] not in ("sound", "image"))
    assert "Traceback" not in small_server.log


def corrected_together(engine, break_server):
    """The reasons of eight corrections that share messages, and the server's counts of them."""

    async def scenario():
        async with server_in_loop(engine) as (client, registry), client.stream() as stream:
            first = await stream.predict(picture())
            break_server()
            calls = (stream.intervene(first, {"granularity": n / 8}) for n in range(8))
            return await asyncio.gather(*calls, return_exceptions=True), registry

    results, registry = asyncio.run(scenario())
    counts = {
        (sample.labels["rpc"], sample.labels["status"]): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name == "conceptserve_requests_total"
    }
    return [getattr(each, "reason", "") for each in results], counts


def fail(*arguments):
    raise RuntimeError("the cause")


def test_a_reply_that_cannot_be_made_fails_alone(image_bundle, monkeypatch, caplog):
    write = _answers.write_prediction

    def write_but_one(service, reply, answer, *rest):
        write_it = fail if answer.outcome.concept_probs[0] == 2 / 8 else write
        write_it(service, reply, answer, *rest)

    reasons, counts = corrected_together(
        Engine(image_bundle),
        lambda: monkeypatch.setattr(_answers, "write_prediction", write_but_one),
    )
    assert reasons == ["", "", "INTERNAL", "", "", "", "", ""]
    assert (counts["Review.intervene", "OK"], counts["Review.intervene", "INTERNAL"]) == (7, 1)
    assert "the cause" in caplog.text


def test_a_shared_run_that_fails_fails_each_of_its_requests(image_bundle, monkeypatch, caplog):
    reasons, counts = corrected_together(
        Engine(image_bundle), lambda: monkeypatch.setattr(Batcher, "run_now", fail)
    )
    assert (reasons, counts["Review.intervene", "INTERNAL"]) == (["INTERNAL"] * 8, 8)
    assert "the cause" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"), [(fail, "the cause"), (lambda batch: [], "gave 0 results")]
)
def test_a_head_that_fails_only_on_batches_is_logged(image_bundle, caplog, fault, words):
    engine = Engine(image_bundle)
    decide = engine.decide
    engine.decide = lambda batch: (fault if len(batch) > 1 else decide)(batch)
    assert corrected_together(engine, lambda: None)[0] == [""] * 8
    assert words in caplog.text


def test_a_fault_in_sending_replies_ends_the_stream_with_an_error_that_is_logged(
    image_bundle, monkeypatch, caplog
):
    reasons, counts = corrected_together(
        Engine(image_bundle), lambda: monkeypatch.setattr(Outbox, "_take", fail)
    )
    assert (reasons, counts["Review", "INTERNAL"]) == (["INTERNAL"] * 8, 1)
    assert "the cause" in caplog.text


def test_a_stream_that_is_refused_is_counted(image_bundle):
    async def scenario():
        async with (
            server_in_loop(Engine(image_bundle), max_queued_other_requests=1) as (client, registry),
            client.stream() as first,
        ):
            await first.predict(picture())
            async with client.stream() as second:
                with pytest.raises(ConceptServeError, match="overloaded"):
                    await second.predict(picture())
            labels = {"rpc": "Review", "model": "", "status": "RESOURCE_EXHAUSTED"}
            assert registry.get_sample_value("conceptserve_requests_total", labels) == 1

    asyncio.run(scenario())


def blocking(address, images, timeout=PATIENCE_S):
    with Client(address, timeout=timeout) as client, client.stream() as stream:
        futures = [stream.predict(image) for image in images]
    return [getattr(future.exception(0), "reason", "") for future in futures]


def awaited(address, images, timeout=PATIENCE_S):
    async def send():
        async with AsyncClient(address, timeout=timeout) as client, client.stream() as stream:
            return await asyncio.gather(*map(stream.predict, images), return_exceptions=True)

    return [getattr(each, "reason", "") for each in asyncio.run(send())]


both_clients = pytest.mark.parametrize("reasons_of", [blocking, awaited])


@both_clients
def test_an_image_too_large_for_grpc_fails_alone(small_server, reasons_of):
    images = [bytes(1 << 20), picture(), bytes(1 << 20), picture()]
    assert reasons_of(small_server.address, images) == ["REQUEST_TOO_LARGE", ""] * 2


def test_a_write_that_races_the_end_of_its_stream_is_no_bug_of_the_servers():
    # What grpc.aio raises then. The race cannot be brought about at will.
    nothing = grpc.aio.Metadata()
    failure = grpc.aio.AioRpcError(
        grpc.StatusCode.INTERNAL, nothing, nothing, "Internal error from Core"
    )
    error = read_failure(failure, "127.0.0.1:1", 0)
    assert (error.code, error.reason) == (grpc.StatusCode.UNAVAILABLE, "STREAM_BROKEN")


SOUND = {"predict": {"prediction": {"label": "a"}}}


@both_clients
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"error": {"code": 3, "reason": "NO_ID"}}, ["", "NO_ID", "NO_ID"]),
        ({"id": "0", **SOUND}, ["", "MALFORMED_REPLY", "MALFORMED_REPLY"]),
        ({"id": "1"}, ["", "MALFORMED_REPLY", ""]),
        ({"id": "1", "intervene": {}}, ["", "MALFORMED_REPLY", ""]),
        (
            {"id": "1", "predict": {"prediction": {"packed": {"classes": [1]}}}},
            ["", "MALFORMED_REPLY", ""],
        ),
    ],
)
def test_a_reply_that_fits_no_request_is_not_lost(reasons_of, reply, expected):
    def review(requests):
        first, _, last = (next(requests) for _ in range(3))
        yield pb.ReviewResponse(id=first.id, **SOUND)
        yield pb.ReviewResponse(**reply)
        yield pb.ReviewResponse(id=last.id, **SOUND)

    with mock_server(review) as address:
        assert reasons_of(address, [b"image"] * 3) == expected


@both_clients
def test_a_request_that_is_never_answered_says_so(reasons_of):
    over = threading.Event()

    def review(requests):
        over.wait(PATIENCE_S)
        yield from ()

    with mock_server(review) as address:
        try:
            assert reasons_of(address, [b"image"], timeout=0.1) == ["DEADLINE_EXCEEDED"]
        finally:
            over.set()
