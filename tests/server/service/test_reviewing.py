import asyncio
from contextlib import suppress
from dataclasses import asdict

import grpc
import numpy as np
import pytest

from conceptserve import CANNOT_JUDGE, AsyncClient, Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._decision._state import unpack_state
from tests.server.queues.test_batching import ONE_LANE, HeldEngine
from tests.support.bundles import ROW, picture
from tests.support.digits import CLEAN, MODES, NOISY
from tests.support.servers import PATIENCE_S, dead_address, server_in_loop

SAID = {"first": "7", "second": CANNOT_JUDGE, "third::1": False}


@pytest.mark.parametrize("mode", MODES)
def test_the_server_advises_as_the_bundle_does_in_process(guarded_client, mode):
    local = ConceptModel(DEMO_BUNDLE, device="cpu", min_confidence=0.9)
    asked = {"corrections": SAID, "mode": mode, "explain": True, "costs": {"third": 2}}
    served, expected = guarded_client.predict(NOISY[0], **asked), local.predict(NOISY[0], **asked)
    for name in (
        "mode",
        "trust",
        "shift_score",
        "shifted",
        "low_confidence",
        "overruled",
        "policy",
    ):
        assert getattr(served, name) == getattr(expected, name)
    assert served.suggestions == expected.suggestions
    why, expected_why = (asdict(a.explanation.classes[a.label]) for a in (served, expected))
    assert why == {name: pytest.approx(value, abs=1e-5) for name, value in expected_why.items()}
    assert guarded_client.intervene(served, **asked) == served

    for target in served.probabilities:
        found = guarded_client.counterfactual(served, target, mode=mode)
        assert found.corrections == local.counterfactual(expected, target, mode=mode).corrections
        assert found.prediction == guarded_client.intervene(served, found.corrections, mode=mode)


def test_noise_is_flagged_and_so_is_doubt(guarded_client):
    clean, noisy = guarded_client.predict_batch(CLEAN[:8]), guarded_client.predict_batch(NOISY[:8])
    assert sum(each.shifted for each in clean) <= 1
    assert sum(each.shifted for each in noisy) >= 7
    doubts = [max(each.probabilities.values()) < 0.9 for each in clean + noisy]
    assert [each.low_confidence for each in clean + noisy] == doubts
    assert set(doubts) == {True, False}
    assert (clean[0].mode, clean[0].suggestions, clean[0].explanation) == ("guarded", (), None)


def test_each_review_in_a_batch_keeps_its_own_mode_and_corrections(guarded_client):
    engine, state = Engine(DEMO_BUNDLE, "cpu"), unpack_state(guarded_client.predict(CLEAN[0]).state)
    reviews = [
        engine.review(state, said, mode) for said in ({}, SAID, {"first": "1"}) for mode in MODES
    ]
    for review, together in zip(reviews, engine.decide(reviews), strict=True):
        (alone,) = engine.decide([review])
        assert together.mode is review.mode
        assert together.class_probs == pytest.approx(alone.class_probs, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"mode": "guarded"}, "GUARD_MISSING"),
        ({"mode": "careful"}, "UNKNOWN_MODE"),
        ({"suggest": "oracle"}, "UNKNOWN_POLICY"),
        ({"suggest": "learned"}, "POLICY_UNAVAILABLE"),
        ({"costs": {"color": 1}}, "INVALID_COST"),
        ({"costs": {"colour": float("nan")}}, "INVALID_COST"),
        ({"costs": {"colour": 1}, "suggest": "ucp"}, "INVALID_COST"),
        ({"explain": True}, "CONTRIBUTIONS_UNAVAILABLE"),
        ({"recall": True}, "MEMORY_DISABLED"),
        ({"corrections": {"nucleus": True}}, "UNKNOWN_CONCEPT"),
    ],
)
def test_a_bad_option_is_refused_before_the_image_is_read(client, options, reason):
    with pytest.raises(ConceptServeError) as raised:
        client.predict(b"not an image", **options)
    assert raised.value.reason == reason


def test_each_refusal_names_its_cause(guarded_client):
    first = guarded_client.predict(CLEAN[0])
    for call, words in [
        (lambda c: c.intervene(first, dict.fromkeys(map(str, range(41)), 1)), "`max_corrections`"),
        (lambda c: c.predict_batch(CLEAN[:9]), "`max_batch_items`"),
        (lambda c: c.predict(picture(side=101)), "pixels"),
        (lambda c: c.predict(np.zeros((101, 101), np.uint8)), "pixels"),
        (lambda c: c.counterfactual(first, "over 81"), "Did you mean 'over 18'"),
        (lambda c: c.counterfactual(first, "over 18", max_size=0), "`max_size`"),
        (lambda c: c.intervene(first, {}, explain="over 81"), "no class"),
    ]:
        with pytest.raises(ConceptServeError, match=words):
            call(guarded_client)


def test_a_batch_has_a_result_or_an_error_in_each_place(folder_server):
    with Client(folder_server.address) as client:
        results = client.predict_batch(
            [picture(1), "absent.png", b"junk", ROW, picture(2)], model="cells"
        )
        codes = [getattr(each, "code", grpc.StatusCode.OK).name for each in results]
        assert codes == ["OK", "NOT_FOUND", "INVALID_ARGUMENT", "INVALID_ARGUMENT", "OK"]
        assert results[4].concepts == pytest.approx(
            client.predict(picture(2), model="cells").concepts
        )
        assert client.predict_batch([ROW], model="patients")[0].model == "patients"


def test_a_stream_answers_every_message_and_outlives_a_bad_one(client):
    with client.stream() as stream:
        first = stream.predict(picture()).result(PATIENCE_S)
        bad = stream.intervene(first, {"nucleus": True})
        futures = [stream.intervene(first, {"granularity": n / 256}) for n in range(257)]
    assert [each.result(0).concepts["granularity"] for each in futures] == [
        n / 256 for n in range(257)
    ]
    assert (bad.exception(0).reason, bad.exception(0).field) == (
        "UNKNOWN_CONCEPT",
        "corrections[0]",
    )
    with pytest.raises(ConceptServeError, match="closed"):
        stream.intervene(first, {})


def test_a_stream_outlives_messages_that_our_clients_would_not_send(server):
    messages = [b"\xff\xff", pb.ReviewRequest(id="empty").SerializeToString()]
    messages.append(pb.ReviewRequest(id="mode", predict={"mode": 77}).SerializeToString())
    with grpc.insecure_channel(server.address) as channel:
        review = channel.stream_stream("/conceptserve.v1.ConceptService/Review")
        replies = map(pb.ReviewResponse.FromString, review(iter(messages), timeout=PATIENCE_S))
        reasons = {reply.id: reply.error.reason for reply in replies}
    assert reasons == {"": "MALFORMED_REQUEST", "empty": "MISSING_INPUT", "mode": "UNKNOWN_MODE"}


def test_a_broken_stream_fails_its_callers():
    async def asynchronously(address):
        async with AsyncClient(address) as client, client.stream() as stream:
            await stream.predict(picture())

    def blocking(address):
        with Client(address) as client, client.stream() as stream:
            stream.predict(picture()).result(PATIENCE_S)

    for use in (blocking, lambda address: asyncio.run(asynchronously(address))):
        with dead_address() as address, pytest.raises(ConceptServeError, match="No server"):
            use(address)


def test_on_a_stream_a_correction_overtakes_images_until_the_stream_is_full(image_bundle):
    engine = HeldEngine(image_bundle)

    async def scenario():
        async with (
            server_in_loop(engine, max_stream_in_flight=3, **ONE_LANE) as (client, _),
            client.stream() as stream,
        ):
            first = await stream.predict(picture())
            held = [await engine.queue_up([stream.predict(picture()) for _ in range(2)])]
            assert (await stream.intervene(first, {"granularity": 1})).concepts["granularity"] == 1

            held.append(await engine.queue_up([stream.predict(picture())]))
            unread = asyncio.create_task(stream.intervene(first, {}))
            for _ in range(20):
                await client.intervene(first, {})
            assert not unread.done()
            engine.gate.set()
            assert await unread == first
            assert {each.label for group in held for each in await group} == {first.label}

    asyncio.run(scenario())


def test_a_caller_that_abandons_a_stream_leaves_no_trace(server, client):
    first = client.predict(picture())
    for _ in range(3):
        with suppress(KeyboardInterrupt), client.stream() as stream:
            futures = [stream.intervene(first, {}) for _ in range(100)]
            futures[0].result(PATIENCE_S)
            raise KeyboardInterrupt
        assert all(future.done() for future in futures)
    assert client.intervene(first, {}) == first
    assert "Traceback" not in server.log
