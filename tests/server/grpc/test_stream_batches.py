"""Several requests in one message of a Review stream, and several replies."""

import asyncio
from dataclasses import replace

import grpc
import numpy as np
import pytest

from conceptserve import AsyncClient, Client
from conceptserve._streams._batches import unpacked
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._decision._state import pack_state, unpack_state
from conceptserve_server._grpc._stream_flow import BATCH_BYTES
from conceptserve_server._stores._audit_file import read_verified
from tests.support.bundles import ROW, picture
from tests.support.digits import CLEAN, MODES
from tests.support.servers import PATIENCE_S, server_in_loop, server_process
from tests.support.streams import batch, correction, mock_server

KEY = "k" * 32


def exchange(server, *messages, **options):
    """The messages that come back."""
    with grpc.insecure_channel(server.address) as channel:
        call = ConceptServiceStub(channel).Review(iter(messages), timeout=PATIENCE_S, **options)
        return list(call)


def by_id(messages):
    replies = [reply for message in messages for reply in unpacked(message)]
    assert len({reply.id for reply in replies}) == len(replies)
    return {reply.id: reply for reply in replies}


def reasons(messages):
    return {key: reply.error.reason for key, reply in by_id(messages).items()}


def class_probs(reply):
    return {each.name: each.probability for each in reply.intervene.prediction.classes}


def test_each_request_gets_the_answer_of_a_call_of_its_own(guarded_server, guarded_client):
    firsts = guarded_client.predict_batch(CLEAN[:2])
    said = [{}, {"first": "7"}, {"second::1": False}, {"third": "cannot-judge", "first": "2"}]
    cases = [(first, each, mode) for first in firsts for each in said for mode in MODES]
    requests = [
        correction(n, first.state, each, mode=f"MODE_{mode.upper().replace('-', '_')}")
        for n, (first, each, mode) in enumerate(cases)
    ]
    (message,) = exchange(guarded_server, batch(*requests))

    for n, (first, each, mode) in enumerate(cases):
        alone = guarded_client.intervene(first, each, mode=mode)
        assert class_probs(by_id([message])[str(n)]) == pytest.approx(alone.probabilities, abs=1e-5)


def test_one_batch_can_reach_several_models(folder_server):
    with Client(folder_server.address) as client:
        cell = client.predict(picture(), model="cells")
        patient = client.predict(features=ROW, model="patients")
    firsts = [cell, patient, cell]
    requests = [correction(n, first.state) for n, first in enumerate(firsts)]
    replies = by_id(exchange(folder_server, batch(*requests)))
    for n, first in enumerate(firsts):
        assert class_probs(replies[str(n)]) == pytest.approx(first.probabilities, abs=1e-5)


def test_a_batch_can_mix_every_kind_of_request(guarded_server, guarded_client):
    first = guarded_client.predict(CLEAN[0])
    message = batch(
        pb.ReviewRequest(id="image", predict={"image": picture()}),
        correction("advised", first.state, advice={"suggest": {}}),
        pb.ReviewRequest(id="why", counterfactual={"state": first.state, "target": first.label}),
        correction("plain", first.state),
    )
    replies = by_id(exchange(guarded_server, message))
    assert replies["image"].predict.state
    assert replies["why"].counterfactual.found
    assert replies["advised"].intervene.prediction.ranking.groups
    assert not replies["plain"].intervene.prediction.ranking.groups


@pytest.mark.parametrize("mode", ["MODE_GUARDED", "MODE_AS_TRAINED"])
def test_a_request_that_fails_fails_alone(guarded_server, guarded_client, mode):
    first = guarded_client.predict(CLEAN[0])
    encoded = unpack_state(first.state)
    overflowing = np.full(len(encoded.outputs["context"]), np.inf, np.float32)
    not_finite = pack_state(replace(encoded, outputs=encoded.outputs | {"context": overflowing}))
    message = batch(
        correction("before", first.state, mode=mode),
        correction("unknown", first.state, {"nucleus": True}),
        correction("cut", first.state[:-1]),
        correction("not finite", not_finite, {"first": "1"}, mode=mode),
        pb.ReviewRequest(id="nothing"),
        batch(correction("inner", first.state), request_id="nested"),
        correction("after", first.state, mode=mode),
    )
    assert reasons(exchange(guarded_server, message, batch(request_id="empty"))) == {
        "before": "",
        "unknown": "UNKNOWN_CONCEPT",
        "cut": "STATE_DAMAGED",
        "not finite": "INPUT_OUT_OF_RANGE",
        "nothing": "MISSING_INPUT",
        "inner": "MISSING_INPUT",
        "nested": "MISSING_INPUT",
        "after": "",
        "empty": "MISSING_INPUT",
    }
    assert "Warning" not in guarded_server.log


def test_a_batch_over_the_limit_is_refused_whole_and_the_stream_goes_on(server, client):
    state = client.predict(picture()).state
    large = batch(correction("inner", state, case_id="x" * BATCH_BYTES), request_id="outer")
    replies = exchange(server, large, correction("next", state))
    assert reasons(replies) == {
        "inner": "REQUEST_TOO_LARGE",
        "outer": "REQUEST_TOO_LARGE",
        "next": "",
    }


def test_a_caller_that_sends_no_batch_gets_none(server, client):
    state = client.predict(picture()).state
    messages = exchange(server, *(correction(n, state) for n in range(200)))
    assert sorted(int(message.id) for message in messages) == list(range(200))


def test_each_request_of_a_batch_larger_than_the_window_is_answered_and_counted(image_bundle):
    with (
        server_process(image_bundle, max_stream_in_flight=8) as server,
        Client(server.address) as client,
    ):
        state = client.predict(picture()).state
        requests = [correction(n, state, {"granularity": n / 128}) for n in range(100)]
        messages = exchange(server, batch(*requests, correction("bad", b"")))

        replies = by_id(messages)
        granularity = [replies[str(n)].intervene.prediction.concepts[0] for n in range(100)]
        assert [each.probability for each in granularity] == [n / 128 for n in range(100)]
        assert max(len(unpacked(message)) for message in messages) == 8
        for status, count in {"OK": 100, "INVALID_ARGUMENT": 1}.items():
            labels = {"rpc": "Review.intervene", "status": status}
            assert server.metric("conceptserve_requests_total", **labels) == count
        assert server.metric("conceptserve_corrections_total", concept="granularity") == 1


def test_replies_too_large_for_one_message_are_split(server):
    # The ids nearly fill a batch, and each comes back with an error beside it.
    requests = [pb.ReviewRequest(id=str(n).zfill(BATCH_BYTES // 64 - 20)) for n in range(64)]
    messages = exchange(server, batch(*requests))
    assert (len(messages), len(by_id(messages))) == (2, 64)
    assert max(message.ByteSize() for message in messages) <= BATCH_BYTES


@pytest.mark.slow
@pytest.mark.parametrize("audited", [False, True])
def test_each_request_of_a_batch_counts_against_the_rate(image_bundle, tmp_path, audited):
    (tmp_path / "keys").write_text(f"ward {KEY}")
    settings = {"api_keys_file": tmp_path / "keys", "rate_limit": 10}
    settings |= {"audit_log": tmp_path / "log"} if audited else {}
    with (
        server_process(image_bundle, **settings) as server,
        Client(server.address, api_key=KEY) as client,
    ):
        state = client.predict(picture()).state
        message = batch(*(correction(n, state) for n in range(60)))
        replies = reasons(exchange(server, message, metadata=[("authorization", f"Bearer {KEY}")]))
    assert (len(replies), set(replies.values())) == (60, {"", "RATE_LIMITED"})
    if audited:
        events = [record["event"] for record in read_verified(tmp_path / "log", None)]
        assert events.count("intervene") == list(replies.values()).count("")


def test_a_client_keeps_within_the_limit_that_its_server_was_given(image_bundle):
    async def scenario():
        async with (
            server_in_loop(Engine(image_bundle), max_request_bytes=4000) as (client, _),
            client.stream() as stream,
        ):
            first = await stream.predict(picture())
            said = [{"granularity": n / 64} for n in range(60)]
            answers = await asyncio.gather(*(stream.intervene(first, each) for each in said))
            assert [a.concepts["granularity"] for a in answers] == [n / 64 for n in range(60)]

    asyncio.run(scenario())


def send_blocking(address):
    with Client(address) as client, client.stream() as stream:
        stream.intervene(b"state", {}).exception(PATIENCE_S)
        futures = [stream.intervene(b"state", {}) for _ in range(500)]
    return [future.exception(0) for future in futures]


def send_async(address):
    async def send():
        async with AsyncClient(address) as client, client.stream() as stream:
            calls = (stream.intervene(b"state", {}) for _ in range(500))
            return await asyncio.gather(*calls, return_exceptions=True)

    return asyncio.run(send())


@pytest.mark.parametrize("send", [send_blocking, send_async])
@pytest.mark.parametrize("headers", [{}, {"conceptserve-batch-bytes": "200"}])
def test_the_clients_send_batches_only_to_a_server_that_offers_them(send, headers):
    messages = []

    def refuse_each(requests):
        for message in requests:
            messages.append(message)
            for request in message.batch.requests or [message]:
                yield pb.ReviewResponse(id=request.id, error={"code": 3, "reason": "RECORDED"})

    with mock_server(refuse_each, headers) as address:
        assert [error.reason for error in send(address)] == ["RECORDED"] * 500
    assert any(message.HasField("batch") for message in messages) == bool(headers)
    assert max(message.ByteSize() for message in messages) <= 200
