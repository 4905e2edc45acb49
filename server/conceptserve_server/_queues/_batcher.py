"""Batching: runs what is waiting as one batch as soon as there is room, with callers in turn."""

import asyncio
import logging
import time
import types
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterable, Sequence
from concurrent.futures import Executor
from enum import Enum, auto
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call, without_frames

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")
#: The longest pause between two requests of one batch.
PAUSE_S = 0.001
_LEAST_PATIENCE, _MOST_PATIENCE = 4, 256
# After this long with no request, what was learned about the callers is out of date.
_LULL_S = 0.01
# For this long after two callers have waited at once, none gets more than a quarter of a batch.
_SHARED_S = 10


class Arrival(Enum):
    """How an item comes, which says whether its batch should wait for others."""

    #: In a call of its own. gRPC hands those over one at a time, so waiting would bring no other.
    ALONE = auto()
    #: With others in this turn of the event loop, as do the results of one batch of the encoder.
    SAME_TURN = auto()
    #: On a stream, where others may follow within a moment.
    SOON = auto()
    #: From a coroutine that `run_together` runs.
    TOGETHER = auto()


class _Waiting(NamedTuple, Generic[Item, Result]):
    item: Item
    future: asyncio.Future[Result]
    since: float
    #: The call that holds room in an admission queue for it.
    holder: Call | None


class _FairQueue(Generic[Item, Result]):
    """A line for each caller. The lines take turns, one item at a time."""

    def __init__(self) -> None:
        self.size = 0
        self._lines: OrderedDict[Hashable, OrderedDict[object, _Waiting[Item, Result]]]
        self._lines = OrderedDict()
        self._shared_until = 0.0

    def put(self, owner: Hashable, waiting: _Waiting[Item, Result]) -> None:
        if (line := self._lines.get(owner)) is None:
            line = self._lines[owner] = OrderedDict()
        line[waiting.future] = waiting
        self.size += 1
        if len(self._lines) > 1:
            self._shared_until = waiting.since + _SHARED_S

    def discard(self, owner: Hashable, future: object) -> None:
        if (line := self._lines.get(owner)) and line.pop(future, None):
            self.size -= 1
            if not line:
                del self._lines[owner]

    def take(self, size: int, max_size: int) -> list[_Waiting[Item, Result]]:
        """Takes up to `size` items. Others wait for a whole batch, so a shared one is short."""
        lines, batch = self._lines, list[_Waiting[Item, Result]]()
        if len(lines) < size and time.perf_counter() < self._shared_until:
            size = min(size, sum(min(len(line), -(-max_size // 4)) for line in lines.values()))
        if size == self.size and len(lines) == 1:  # Nearly every batch of the head.
            self.size, waiting_ones = 0, lines.popitem()[1].values()
            return [each for each in waiting_ones if not each.future.cancelled()]
        while lines and len(batch) < size:
            owner, line = lines.popitem(last=False)
            _, waiting = line.popitem(last=False)
            self.size -= 1
            if line:
                lines[owner] = line
            if not waiting.future.cancelled():
                batch.append(waiting)
        return batch


class Batcher(Generic[Item, Result]):
    """A queue in front of `run`, which takes a batch and returns each item's result or error.

    With an `executor`, up to `lanes` batches run on it at once. Without one, a batch runs on the
    event loop: for work that costs less than handing it to a thread would.
    `observe` is told how long each item of a batch waited. While items come in quick succession,
    a batch waits for up to `gather` of them. With `awaits_returns`, a single lane waits a moment
    for the callers that it has just answered.
    """

    def __init__(
        self,
        run: Callable[[Sequence[Item]], Sequence[Result | Exception]],
        observe: Callable[[Sequence[float]], None],
        *,
        max_size: int,
        executor: Executor | None = None,
        lanes: int = 1,
        gather: int = 1,
        awaits_returns: bool = False,
    ) -> None:
        self._run = run
        self._observe = observe
        self._max_size = max_size
        self._executor = executor
        self._free_lanes = lanes
        self._queue: _FairQueue[Item, Result] = _FairQueue()
        self._dispatch_due = False
        self._batch_size = AdaptiveBatchSize(gather)
        self._returns = Returns() if awaits_returns and lanes == 1 else None
        self._timer: asyncio.TimerHandle | None = None

    def submit(
        self, item: Item, arrival: Arrival = Arrival.SOON, call: Call | None = None
    ) -> Awaitable[Result]:
        """Queues an item, in the line of `call`. One that is cancelled in time is never run."""
        if arrival is Arrival.TOGETHER:
            return _hand_over(self, item)
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        now = time.perf_counter()
        self._batch_size.arrived(now)
        is_alone = (
            arrival is not Arrival.SAME_TURN and self._batch_size.is_alone and not self._queue.size
        )
        if is_alone and self._executor is None:
            # A later turn of the loop would cost a twentieth of a correction, and bring no other.
            self._batch_size.ran(1)
            _settle(future, self.run_now((item,))[0])
            return future
        owner, holder = None, call
        if call:
            owner, holder = call.owner, call if call.requests else call.parent
            # A cancelled item leaves at once, since its bytes are no longer counted.
            future.add_done_callback(partial(self._queue.discard, owner))
        self._queue.put(owner, _Waiting(item, future, now, holder))
        if self._returns and self._queue.size < self._returns.expected:
            return future
        if arrival is not Arrival.SOON or self._queue.size >= self._batch_size.size:
            self._dispatch_soon()
        elif self._timer is None:
            self._wait_for_more()
        return future

    def run_now(self, items: Sequence[Item]) -> list[Result | Exception]:
        """Runs items that came together, on the caller's thread and past the queue."""
        results: list[Result | Exception] = []
        for start in range(0, len(items), self._max_size):
            batch = items[start : start + self._max_size]
            self._observe((0.0,) * len(batch))
            results += self._run_isolated(batch)
        return results

    def _wait_for_more(self) -> None:
        # By the clock, since uvloop's timers count whole milliseconds and often fire far too early.
        if time.perf_counter() - self._batch_size.last_arrival < PAUSE_S:
            self._timer = asyncio.get_running_loop().call_later(PAUSE_S, self._wait_for_more)
        else:
            self._stop_waiting()

    def _stop_waiting(self) -> None:
        self._timer = None
        if self._returns:
            self._returns.end(self._queue.size)
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        # Not at once: requests that arrived in the same turn of the loop get to join.
        if self._queue.size and self._free_lanes and not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._batch_size.ran(self._queue.size)
        if self._returns:
            self._returns.end(self._queue.size)
        # Leaves the other free lanes their share, or one core would work while the rest idle.
        share = min(self._max_size, -(-self._queue.size // self._free_lanes))
        if batch := self._queue.take(share, self._max_size):
            now = time.perf_counter()
            self._observe([now - waiting.since for waiting in batch])
            items = [waiting.item for waiting in batch]
            if self._executor is None:
                _deliver(batch, self._run_isolated(items))
            else:
                self._free_lanes -= 1
                _count_threads(batch, 1)
                loop = asyncio.get_running_loop()
                running = loop.run_in_executor(self._executor, self._run_isolated, items)
                running.add_done_callback(partial(self._finish, batch))
        self._dispatch_soon()

    def _run_isolated(self, items: Sequence[Item]) -> Sequence[Result | Exception]:
        """If a batch fails, runs its items one by one, so that only the culprit fails."""
        try:
            results = self._run(items)
            if len(results) != len(items):
                raise RuntimeError(f"A batch of {len(items)} gave {len(results)} results.")
            return results
        except Exception as error:
            if len(items) == 1:
                return [without_frames(error) if isinstance(error, ConceptError) else error]
            if not isinstance(error, ConceptError):  # No item may meet it again alone.
                logger.exception("A batch of %d failed, and runs again one by one.", len(items))
        return [self._run_isolated([item])[0] for item in items]

    def _finish(
        self,
        batch: Sequence[_Waiting[Item, Result]],
        running: asyncio.Future[Sequence[Result | Exception]],
    ) -> None:
        self._free_lanes += 1
        _count_threads(batch, -1)
        if running.cancelled():
            return
        _deliver(batch, running.result())
        expected = min(self._queue.size + len(batch), self._max_size)
        if self._returns and expected > max(1, self._queue.size) and self._returns.begin(expected):
            # Most of this time goes to answering them, and to reading their next requests.
            longest = PAUSE_S * (1 + len(batch))
            self._timer = running.get_loop().call_later(longest, self._stop_waiting)
        else:
            self._dispatch_soon()


def run_together(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Runs coroutines to their ends at once, with one batch for all that they submit to a queue.

    They may wait for nothing but `submit` with `Arrival.TOGETHER`. This spares the corrections
    in a stream's message a task and two turns of the event loop each.
    """
    submitted: defaultdict[Batcher[Any, Any], dict[Coroutine[Any, Any, None], Any]]
    submitted = defaultdict(dict)
    due: list[tuple[Coroutine[Any, Any, None], Any]] = [(each, None) for each in coroutines]
    while due:
        for coroutine, result in due:
            try:
                queue, item = coroutine.send(result)
            except StopIteration:
                continue
            submitted[queue][coroutine] = item
        due = []
        while submitted:
            queue, items = submitted.popitem()
            try:
                due += zip(items, queue.run_now(list(items.values())), strict=True)
            except Exception as error:
                due += [(coroutine, error) for coroutine in items]


@types.coroutine
def _hand_over(queue: Batcher[Item, Result], item: Item) -> Generator[Any, Any, Result]:
    result: Result | Exception = yield queue, item
    if isinstance(result, Exception):
        raise result
    return result


def _count_threads(batch: Sequence[_Waiting[Item, Result]], change: int) -> None:
    for holder in filter(None, (waiting.holder for waiting in batch)):
        holder.threads += change
        if holder.when_idle and not holder.threads:
            holder.when_idle()


def _deliver(
    batch: Sequence[_Waiting[Item, Result]], results: Sequence[Result | Exception]
) -> None:
    for waiting, result in zip(batch, results, strict=True):
        if not waiting.future.cancelled():
            _settle(waiting.future, result)


def _settle(future: asyncio.Future[Result], result: Result | Exception) -> None:
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)


class Returns:
    """Whether the next batch waits for the callers that were just answered.

    A few callers who each send again at once would otherwise split into two alternating batches.
    If they do not all come, or the CPU idles meanwhile, the next try comes twice as late.
    """

    def __init__(self) -> None:
        #: The size that is being waited for, or 0.
        self.expected = 0
        self._skips = self._patience = 0
        self._idle_before = 0.0

    def begin(self, expected: int) -> bool:
        """Starts to wait, if it is time for a try."""
        if self._skips:
            self._skips -= 1
            return False
        self.expected, self._idle_before = expected, _idle_seconds()
        return True

    def end(self, count: int) -> None:
        """Takes note of how many there were when the batch started."""
        if not self.expected:
            return
        has_paid = count >= self.expected and _idle_seconds() - self._idle_before < PAUSE_S
        self._patience = 0 if has_paid else min(2 * self._patience + 1, _MOST_PATIENCE)
        self._skips, self.expected = self._patience, 0


def _idle_seconds() -> float:
    return time.perf_counter() - time.process_time()


class AdaptiveBatchSize:
    """The number of corrections to wait for before the head runs.

    gRPC hands the event loop one message at a time, so a queue that ran at once would never hold a
    batch, even under full load. The size doubles while batches keep filling. Each time that a
    larger one does not fill, the next try comes twice as late.
    """

    def __init__(self, most: int) -> None:
        self.size = 1
        self._most = most
        self._patience = _LEAST_PATIENCE
        self._streak = 0
        self._is_trying = False
        self.last_arrival = -float("inf")

    @property
    def is_alone(self) -> bool:
        """Whether batches could grow, and have found no reason to."""
        return self.size == 1 < self._most

    def arrived(self, now: float) -> None:
        """Notes an arrival. One that comes after a lull runs at once."""
        if now - self.last_arrival > _LULL_S + PAUSE_S * (self.size - 1):
            self.size, self._streak, self._is_trying = 1, 0, False
            self._patience = _LEAST_PATIENCE
        self.last_arrival = now

    def ran(self, count: int) -> None:
        """Takes note of a batch's size."""
        if count < self.size:
            if self._is_trying:
                self._patience = min(2 * self._patience, _MOST_PATIENCE)
            self.size, self._streak, self._is_trying = max(count, self.size // 2), 0, False
            return
        if self._is_trying:
            self._patience, self._is_trying = _LEAST_PATIENCE, False
        self._streak += 1
        if self._streak >= self._patience and self.size < self._most:
            self.size, self._streak, self._is_trying = min(2 * self.size, self._most), 0, True
