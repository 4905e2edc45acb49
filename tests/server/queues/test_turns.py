"""Callers take turns, and large pictures wait for memory."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.scenarios.troubles import deep_tiff
from conceptserve import AsyncClient
from conceptserve_cli._demo import DEMO_BUNDLE
from conceptserve_runtime._advice import Adviser
from conceptserve_runtime._decision import Engine
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._queues import AdmissionQueue, Batcher
from conceptserve_server._queues._pools import MemoryBudget
from tests.server.queues.test_batching import ONE_LANE, HeldEngine
from tests.support.bundles import picture
from tests.support.digits import CLEAN
from tests.support.servers import PATIENCE_S, server_in_loop, wait_until


def call_of(name):
    return Call("Predict", None, owner=(name, "Predict"))


def test_a_lone_input_gets_in_beside_a_full_batch_and_goes_next(image_bundle):
    engine = HeldEngine(image_bundle)

    async def scenario():
        async with server_in_loop(engine, **ONE_LANE) as (client, _):
            engine.gate.clear()
            batch = asyncio.create_task(client.predict_batch([picture()] * 256))
            await asyncio.to_thread(wait_until, lambda: engine.encoder_batches)
            lone = await engine.queue_up([client.predict(picture(1))], of="Predict")
            before = len(engine.encoder_batches)
            engine.gate.set()
            return (await lone)[0], await batch, before

    lone, batch, before = asyncio.run(scenario())
    assert lone.label
    assert len({each.label for each in batch}) == 1
    assert engine.encoder_batches[before] == 2 + 1  # A quarter of a batch, and the lone input.


def test_lines_take_turns():
    async def scenario():
        with ThreadPoolExecutor(1) as pool:
            order = []
            queue = Batcher(
                lambda items: order.extend(items) or items, len, max_size=1, executor=pool
            )
            await asyncio.gather(*(queue.submit(name, call=call_of(name)) for name in "aaaabbc"))
            return "".join(order)

    assert asyncio.run(scenario()) == "abcabaa"


def test_callers_who_come_one_after_another_get_whole_batches():
    sizes = []

    async def scenario():
        with ThreadPoolExecutor(1) as pool:
            queue = Batcher(list, lambda waits: sizes.append(len(waits)), max_size=8, executor=pool)
            for name in "ab":
                await asyncio.gather(*(queue.submit(n, call=call_of(name)) for n in range(8)))

    asyncio.run(scenario())
    assert sizes == [8, 8]


def test_a_full_queue_refuses_the_caller_who_filled_it_and_stretches_for_others():
    queue = AdmissionQueue(8, 1000)
    for _ in range(8):
        queue.admit(call_of("greedy"), 1, 0)
    for name, is_admitted in [("greedy", False), ("a", True), ("b", True), ("c", False)]:
        with suppress(RetryableError):
            queue.admit(call := call_of(name), 1, 0)
        assert call.requests == is_admitted


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 60), st.booleans()), max_size=60))
def test_a_queue_stays_within_its_reserve_and_ends_empty(steps):
    queue, held = AdmissionQueue(8, 200), []
    for name, size, releases in steps:
        with suppress(RetryableError):
            queue.admit(call := call_of(name), 1, size)
            held.append(call)
        assert len(held) <= 10
        assert queue.bytes == sum(each.size for each in held) < 250
        if releases and held:
            queue.release(held.pop(0))
    for call in held:
        queue.release(call)
    assert (queue.bytes, queue._by_owner) == (0, {})


def test_a_cancelled_call_keeps_its_room_until_its_work_ends(image_bundle):
    engine, image = HeldEngine(image_bundle), picture(side=64)
    cancelled = {"rpc": "Predict", "model": "cells", "status": "CANCELLED"}

    async def scenario():
        limit = {"max_queued_bytes": len(image) * 3 // 2}
        async with server_in_loop(engine, **limit) as (client, registry):
            engine.gate.clear()
            running = asyncio.create_task(client.predict(image))
            await asyncio.to_thread(wait_until, lambda: engine.encoder_batches)
            running.cancel()
            name = "conceptserve_requests_total"
            await asyncio.to_thread(wait_until, lambda: registry.get_sample_value(name, cancelled))
            (refusal,) = await asyncio.gather(
                client.predict(image, timeout=5), return_exceptions=True
            )
            engine.gate.set()
            async with AsyncClient(client._address, retries=99) as patient:
                return refusal, await patient.predict(image)

    refusal, answer = asyncio.run(scenario())
    assert (refusal.reason, answer.model) == ("OVERLOADED", "cells")


def test_searches_take_turns_and_the_memory_waits_for_no_advice(tmp_path, monkeypatch):
    monkeypatch.setattr("conceptserve_server._queues._pools.usable_cpus", lambda: 1)
    gate, targets, advising = threading.Event(), [], []

    def search(self, encoded, given, mode, target, max_size):
        targets.append(target)
        gate.wait(PATIENCE_S)

    def rank(*arguments, rank=Adviser._rank):
        advising.append(1)
        gate.wait(PATIENCE_S)
        return rank(*arguments)

    monkeypatch.setattr(Adviser, "counterfactual", search)
    monkeypatch.setattr(Adviser, "_rank", rank)

    async def scenario():
        async with (
            server_in_loop(Engine(DEMO_BUNDLE), memory=tmp_path / "m.db") as (greedy, _),
            AsyncClient(greedy._address) as other,
        ):
            first = await other.predict(CLEAN[0])
            calls = [greedy.counterfactual(first, "greedy") for _ in range(9)]
            calls += [greedy.intervene(first, {}, suggest=True) for _ in range(4)]
            running = asyncio.gather(*calls)
            await asyncio.to_thread(wait_until, lambda: targets and len(advising) == 2)
            waiting = asyncio.create_task(other.counterfactual(first, "other"))
            try:
                assert [await other.remember(first, {"first": "9"})] == await other.list_memory()
            finally:
                gate.set()
            await asyncio.gather(running, waiting)

    asyncio.run(scenario())
    assert targets.index("other") <= 2


@pytest.mark.parametrize("image", [deep_tiff(300), picture(side=400)], ids=["TIFF", "PNG"])
def test_a_picture_reserves_its_decoded_size(image_bundle, monkeypatch, image):
    engine, sizes, reserved = Engine(image_bundle), [], MemoryBudget.reserved
    monkeypatch.setattr(MemoryBudget, "reserved", lambda *a: sizes.append(a[1]) or reserved(*a))

    async def scenario(**settings):
        async with server_in_loop(engine, **settings) as (client, _):
            return (await client.predict(image)).concepts

    assert asyncio.run(scenario()) == asyncio.run(scenario(max_decoded_bytes=1000))
    assert sizes == [300 * 300 * 6 if image.startswith(b"II") else 400 * 400 * 4]


def test_a_budget_is_never_overdrawn_unless_by_one_alone():
    budget, inside, seen = MemoryBudget(10), [], []

    def work(size):
        with budget.reserved(size):
            inside.append(size)
            threading.Event().wait(0.002)
            seen.append(inside.copy())
            inside.remove(size)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, [3, 4, 25, 6, 1, 5] * 8))
    assert all(sum(sizes) <= 10 or sizes == [25] for sizes in seen)
    assert max(map(len, seen)) > 1
