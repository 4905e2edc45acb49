"""The head's queue fills batches under load, and spares a lone caller. The clock is simulated."""

import asyncio
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from conceptserve_server._queues._batcher import PAUSE_S, AdaptiveBatchSize, Arrival, Batcher


def simulate(callers, gap, batches=2000):
    """Each batch's size, and how many of them waited in vain."""
    gathering, now, sizes, in_vain = AdaptiveBatchSize(16), 0.0, [], 0
    for _ in range(batches):
        count = 0
        while count < min(gathering.size, callers):
            now += gap
            gathering.arrived(now)
            count += 1
        in_vain += count < gathering.size
        gathering.ran(count)
        sizes.append(count)
    return sizes, in_vain


@pytest.mark.parametrize("callers", [1, 2, 5, 16, 100])
def test_batches_grow_to_the_callers_and_rarely_wait_for_more(callers):
    sizes, in_vain = simulate(callers, gap=0.0003)
    assert set(sizes[20:]) == {min(callers, 16)}
    assert in_vain < len(sizes) / 100


def test_requests_with_pauses_between_them_never_wait():
    sizes, in_vain = simulate(callers=16, gap=0.011)
    assert (set(sizes), in_vain) == ({1}, 0)


def test_a_batch_that_never_fills_still_runs():
    async def scenario():
        batcher = Batcher(list, lambda waits: None, max_size=64, gather=16)
        return [await batcher.submit(number) for number in range(100)]

    assert asyncio.run(scenario()) == list(range(100))


def test_a_timer_that_fires_early_does_not_end_the_wait(monkeypatch):
    clock, batches = SimpleNamespace(perf_counter=lambda: 0.0), []
    monkeypatch.setattr("conceptserve_server._queues._batcher.time", clock)

    async def scenario():
        batcher = Batcher(list, batches.append, max_size=64, gather=4)
        for count in [1] * 4 + [2] * 4:
            await asyncio.gather(*map(batcher.submit, range(count)))
        futures = []
        for number in range(3):
            futures.append(batcher.submit(number))
            await asyncio.sleep(10 * PAUSE_S)  # The timer fires, while the clock stands still.
        clock.perf_counter = lambda: PAUSE_S
        return await asyncio.gather(*futures)

    assert asyncio.run(scenario()) == [0, 1, 2]
    assert list(map(len, batches))[8:] == [3]


def test_a_lone_item_is_answered_at_once_and_a_burst_is_batched():
    batches = []

    async def scenario():
        batcher = Batcher(
            lambda items: [1 / n for n in items], batches.append, max_size=64, gather=8
        )
        futures = list(map(batcher.submit, range(41)))
        assert isinstance(futures[0].exception(), ZeroDivisionError)
        return await asyncio.gather(*futures[1:])

    with patch("conceptserve_server._queues._batcher._LULL_S", 1e6):
        assert asyncio.run(scenario()) == [1 / n for n in range(1, 41)]
    assert list(map(len, batches)) == [1, 1, 1, 1, 37]


def test_a_unary_call_never_waits_for_others(monkeypatch):
    async def main():
        batcher = Batcher(list, lambda waits: None, max_size=64, gather=16)
        monkeypatch.setattr(batcher, "_wait_for_more", lambda: pytest.fail("It waited."))
        return [await batcher.submit(number, Arrival.ALONE) for number in range(100)]

    assert asyncio.run(main()) == list(range(100))
