"""The encoder's queue waits for the callers that it has just answered, as long as that pays."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from conceptserve_server._queues import _batcher
from conceptserve_server._queues._batcher import PAUSE_S, Batcher, Returns


def batch_sizes(calls, awaits_returns):
    """Each caller makes so many calls, one after the other. The first is a batch ahead."""
    sizes, others_wait = [], threading.Event()

    def run(items):
        others_wait.wait()
        sizes.append(len(items))
        return items

    async def scenario(pool):
        options = {"max_size": 8, "executor": pool, "awaits_returns": awaits_returns}
        batcher = Batcher(run, lambda waits: None, **options)

        async def caller(count, turns_late):
            for number in range(count):
                for _ in range(turns_late if number == 0 else 2):
                    await asyncio.sleep(0)
                answer = batcher.submit(number)
                if turns_late:
                    others_wait.set()
                assert await answer == number

        await asyncio.gather(*(caller(count, 3 * bool(at)) for at, count in enumerate(calls)))

    with ThreadPoolExecutor(1) as pool:
        asyncio.run(scenario(pool))
    return sizes


def test_four_callers_come_to_share_a_batch(monkeypatch):
    monkeypatch.setattr(_batcher, "PAUSE_S", 60)  # However busy the machine is.
    assert batch_sizes([6, 5, 5, 5], awaits_returns=False)[:2] == [1, 3]
    assert batch_sizes([6, 5, 5, 5], awaits_returns=True) == [1, 4, 4, 4, 4, 4]


def test_callers_who_leave_hold_up_nobody():
    assert sum(batch_sizes([1, 30, 3, 7], awaits_returns=True)) == 41


@pytest.mark.parametrize(
    ("come", "idle", "tries"), [(4, 0, 2000), (3, 0, 14), (4, 2 * PAUSE_S, 14)]
)
def test_it_hardly_tries_once_they_stay_away_or_the_cpu_idles(monkeypatch, come, idle, tries):
    returns, clock, tried = Returns(), [0.0], 0
    monkeypatch.setattr(_batcher, "_idle_seconds", lambda: clock[0])
    for _ in range(2000):
        tried += returns.begin(4)
        clock[0] += idle
        returns.end(come)
    assert tried == tries
