"""The threads that keep decoding, the encoder, advice and the stores off the event loop."""

import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from conceptserve_runtime._common import usable_cpus
from conceptserve_server._call import Call
from conceptserve_server._process import Settings
from ._batcher import Arrival, Batcher

Result = TypeVar("Result")

# About a third of the event loop's share of a core, when both want it.
_NICENESS = 5
# Not the very lowest: a thread that is starved while it holds the GIL stops the event loop.
_SHADOW_NICENESS = 10


class FairPool:
    """Threads for one kind of work, on which callers take turns."""

    def __init__(self, threads: int, name: str) -> None:
        self.executor = ThreadPoolExecutor(threads, name)
        self._queue: Batcher[Callable[[], Any], Any] = Batcher(
            lambda jobs: [jobs[0]()],
            lambda _: None,
            max_size=1,
            executor=self.executor,
            lanes=threads,
        )

    def run(self, call: Call, work: Callable[..., Result], *given: object) -> Awaitable[Result]:
        """Runs `work(*given)` when the call's turn comes."""
        return self._queue.submit(partial(work, *given), Arrival.ALONE, call)


class MemoryBudget:
    """Bytes that threads reserve in the order in which they ask. One that is alone always fits."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._next_in_line, self._changed = threading.Lock(), threading.Condition()

    @contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        """Waits until there is room, and holds it inside the block."""
        with self._next_in_line, self._changed:
            self._changed.wait_for(lambda: not self._used or self._used + size <= self._limit)
            self._used += size
        try:
            yield
        finally:
            with self._changed:
                self._used -= size
                self._changed.notify()


class Pools:
    """One worker's threads, which all its models share."""

    def __init__(self, settings: Settings) -> None:
        cores = max(1, usable_cpus() // settings.workers)
        # On a CPU, separate runs on separate cores do more than one run spread over them.
        self.encoder_lanes = max(1, cores // settings.encoder_threads)
        self.encoders = ThreadPoolExecutor(self.encoder_lanes, "encoder", _give_way)
        # At least two, so that one slow picture does not hold up every other.
        self.decoders = FairPool(max(2, cores), "decoder")
        # Apart, since these wait for memory.
        self.large_decoders = FairPool(max(2, cores), "decoder_large")
        self.decoded_bytes = MemoryBudget(settings.max_decoded_bytes)
        # Rankings and explanations; apart from searches and heat maps, which can take a second.
        self.advisers = FairPool(max(2, cores), "adviser")
        self.searchers = FairPool(max(1, cores // 2), "searcher")  # Leaves cores to the encoder.
        self.memory, self.cases = FairPool(1, "memory"), FairPool(4, "case_calls")
        self.shadows = ThreadPoolExecutor(1, "shadow", _give_way, (_SHADOW_NICENESS,))

    def close(self) -> None:
        """Drops the queued work, and waits for what is running."""
        fair = self.decoders, self.large_decoders, self.advisers, self.searchers, self.memory
        others = self.encoders, self.shadows, self.cases.executor
        for executor in (*others, *(pool.executor for pool in fair)):
            executor.shutdown(cancel_futures=True)


def _give_way(niceness: int = _NICENESS) -> None:
    """Lets a correction go first. Not for threads that keep the GIL: the loop waits for those."""
    # Only on Linux has each thread its own niceness.
    if sys.platform == "linux":
        with suppress(OSError):
            os.nice(niceness)
