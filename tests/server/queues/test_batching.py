import asyncio
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
from PIL import Image

from conceptserve import ConceptServeError
from conceptserve_runtime._decision._engine import Engine
from conceptserve_server._queues._batcher import Batcher
from tests.support.bundles import ROW, SCHEMA, picture
from tests.support.servers import PATIENCE_S, server_in_loop, wait_until

# More threads a run than any machine has cores leaves one lane, so that a held run blocks it.
ONE_LANE = {"encoder_threads": 256}


class HeldEngine(Engine):
    """A real engine whose encoder waits while `gate` is shut, and that notes its batches."""

    def __init__(self, bundle):
        super().__init__(bundle, "cpu", 1)
        self.gate = threading.Event()
        self.gate.set()
        self.encoder_batches, self.head_batches = [], []

    def encode(self, batch):
        self.encoder_batches.append(len(batch))
        assert self.gate.wait(PATIENCE_S)
        return super().encode(batch)

    def decide(self, batch):
        self.head_batches.append(len(batch))
        return super().decide(batch)

    async def queue_up(self, calls, of=None):
        """Shuts the gate, starts the calls, and returns once all are queued for the encoder."""
        self.gate.clear()
        with patch.object(Batcher, "submit", autospec=True, side_effect=Batcher.submit) as submit:
            running = asyncio.gather(*calls, return_exceptions=True)

            def queued():
                given = [each.args for each in submit.call_args_list]
                # A pool of decoders is a queue too, with batches of one.
                return sum(each[0]._max_size > 1 and of in (None, each[-1].rpc) for each in given)

            await asyncio.to_thread(wait_until, lambda: queued() == len(calls))
        return running


def arriving_together(count):
    """Makes `count` calls reach the head's queue at once, however gRPC spaces them."""
    barrier, submit = asyncio.Barrier(count), Batcher.submit

    async def submit_together(*arguments):
        await barrier.wait()
        return await submit(*arguments)

    return patch.object(Batcher, "submit", submit_together)


def test_batched_and_single_answers_agree_when_callers_send_different_corrections(image_bundle):
    engine = HeldEngine(image_bundle)
    images = [picture(seed) for seed in range(48)]
    corrections = [{SCHEMA.concepts[n % 6]: n / 48} if n % 7 else {} for n in range(48)]

    async def scenario():
        async with server_in_loop(engine, **ONE_LANE) as (client, _):
            alone = [await client.predict(image) for image in images]
            alone += [
                await client.intervene(*pair) for pair in zip(alone[:], corrections, strict=True)
            ]
            assert set(engine.encoder_batches + engine.head_batches) == {1}

            running = await engine.queue_up([client.predict(image) for image in images])
            engine.gate.set()
            together = await running
            assert max(engine.encoder_batches) == 8 <= max(engine.head_batches)
            engine.head_batches.clear()
            with arriving_together(len(images)):
                together += await asyncio.gather(*map(client.intervene, together, corrections))
            assert max(engine.head_batches) > 1
            return alone, together

    for single, batched in zip(*asyncio.run(scenario()), strict=True):
        assert batched.probabilities == pytest.approx(single.probabilities, abs=1e-5)
        assert batched.concepts == pytest.approx(single.concepts, abs=1e-5)


def test_a_correction_does_not_wait_behind_images(image_bundle):
    engine = HeldEngine(image_bundle)

    async def scenario():
        async with server_in_loop(engine, **ONE_LANE) as (client, _):
            first = await client.predict(picture())
            running = await engine.queue_up([client.predict(picture()) for _ in range(10)])
            corrected = await client.intervene(first, {"granularity": True})
            assert corrected.concepts["granularity"] == 1
            assert not running.done()
            engine.gate.set()
            await running

    asyncio.run(scenario())


def test_an_input_that_breaks_the_encoder_fails_alone(table_bundle):
    engine = HeldEngine(table_bundle)
    rows = [ROW, ROW, ROW | {"age": 3e38, "weight": 3e38}, ROW, ROW]

    async def scenario():
        async with server_in_loop(engine, **ONE_LANE) as (client, _):
            blocker = await engine.queue_up([client.predict(features=ROW)])
            running = await engine.queue_up([client.predict(features=row) for row in rows])
            engine.gate.set()
            await blocker
            return await running

    results = asyncio.run(scenario())
    assert engine.encoder_batches[:2] == [1, len(rows)]
    reasons = [getattr(result, "reason", None) for result in results]
    assert reasons == [None, None, "INPUT_OUT_OF_RANGE", None, None]


def test_a_small_file_that_cannot_be_decoded_leaves_its_batch(image_bundle, monkeypatch):
    monkeypatch.setattr("conceptserve_server._queues._pools.usable_cpus", lambda: 1)
    engine, images = HeldEngine(image_bundle), [picture(1), picture(2)[:-40], picture(3)]

    async def scenario():
        async with server_in_loop(engine) as (client, _):
            blocker = await engine.queue_up([client.predict(picture())])
            running = await engine.queue_up(list(map(client.predict, images)))
            engine.gate.set()
            await blocker
            return await running, await client.predict(picture(3))

    (_, broken, last), alone = asyncio.run(scenario())
    assert engine.encoder_batches == [1, 2, 1]
    assert broken.reason == "IMAGE_TRUNCATED"
    assert last.concepts == pytest.approx(alone.concepts, abs=1e-5)


def blank(side, kind):
    Image.new("L", (side, side)).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("image", "settings", "thread"),
    [
        (blank(50, "JPEG"), {}, "encoder"),
        (blank(50, "PNG"), {}, "encoder"),
        (blank(50, "PNG"), {"encoder_threads": 2}, "decoder"),
        (blank(50, "BMP"), {}, "decoder"),
        (picture(side=400), {}, "decoder"),
        (blank(2100, "PNG"), {}, "decoder"),
    ],
    ids=["JPEG", "PNG", "cores to spare", "for a helper", "many bytes", "many pixels"],
)
def test_only_a_quick_decoding_takes_the_encoders_time(image_bundle, image, settings, thread):
    engine, threads = Engine(image_bundle), []
    prepare = engine.prepare

    def noting_prepare(*arguments, **options):
        prepared = prepare(*arguments, **options)
        threads.append(threading.current_thread().name.partition("_")[0])
        return prepared

    async def scenario():
        async with server_in_loop(engine, **settings) as (client, _):
            await client.predict(image)

    engine.prepare = noting_prepare
    asyncio.run(scenario())
    assert threads == [thread]


def test_a_bug_is_logged_and_its_text_kept_from_the_caller(image_bundle, caplog):
    engine = Engine(image_bundle)
    engine.decide = lambda batch: {}["private"]

    async def scenario():
        async with server_in_loop(engine) as (client, _):
            await client.predict(picture())

    with pytest.raises(ConceptServeError) as raised:
        asyncio.run(scenario())
    assert raised.value.reason == "INTERNAL"
    assert "private" in caplog.text
    assert "private" not in raised.value.message


def test_an_expired_call_is_counted_as_such(image_bundle):
    engine = HeldEngine(image_bundle)
    labels = {"rpc": "Predict", "model": "cells", "status": "DEADLINE_EXCEEDED"}

    async def scenario():
        async with server_in_loop(engine) as (client, registry):
            await client.list_models()
            (error,) = await (await engine.queue_up([client.predict(picture(), timeout=1.5)]))
            await asyncio.to_thread(
                wait_until, lambda: registry.get_sample_value("conceptserve_requests_total", labels)
            )
            engine.gate.set()
            return error

    assert "did not answer within 1.5 s" in asyncio.run(scenario()).message


def test_a_lone_item_runs_on_the_loops_next_turn():
    async def scenario():
        future = Batcher(list, lambda waits: None, max_size=8).submit("alone")
        await asyncio.sleep(0)
        return future.result()

    assert asyncio.run(scenario()) == "alone"


def test_cancelled_items_are_never_run():
    seen = []

    async def scenario():
        batcher = Batcher(lambda items: seen.extend(items) or items, lambda waits: None, max_size=8)
        first, second, third = map(batcher.submit, "abc")
        second.cancel()
        return await first, await third

    assert asyncio.run(scenario()) == ("a", "c")
    assert seen == ["a", "c"]


def test_free_lanes_share_the_queue():
    batches = []

    async def scenario():
        with ThreadPoolExecutor(2) as pool:
            batcher = Batcher(list, batches.append, max_size=8, executor=pool, lanes=2)
            return await asyncio.gather(*map(batcher.submit, range(6)))

    assert asyncio.run(scenario()) == list(range(6))
    assert list(map(len, batches)) == [3, 3]
