"""Admission: bounds each request, and all that a worker holds, and refuses the rest at once."""

import asyncio
import types
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, cast

from conceptserve_runtime._common import ConceptError, InvalidInputError
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._process import Settings

# A request's size is unknown until it has arrived, so only a few inputs start to arrive at a time.
_TURNS = 4
#: How much of a request its caller can send before the server starts to read it.
UNREAD_BYTES = 512 << 10
WATCH_PERIOD_S = 0.05
# Once an input has waited this long, the newest goes first: the old ones may all be stalled.
_CONGESTED_S = 0.5
# How far a full queue stretches for callers who hold little of it.
_RESERVE = 1.25
# gRPC refuses a larger message from its header, in its own words. This much over the limit still
# reaches us: a file of exactly the limit fits, with the rest of its request.
ENVELOPE_BYTES = 64 << 10
LONGEST_CASE_ID = 200

# By setting: what it counts, and the reason of its refusal.
_LIMITS = {
    "max_request_bytes": ("bytes", "REQUEST_TOO_LARGE"),
    "max_corrections": ("corrections", "TOO_MANY_CORRECTIONS"),
    "max_batch_items": ("inputs", "TOO_MANY_ITEMS"),
}


class AdmissionQueue:
    """Counts the requests and bytes of one queue, from their arrival to their replies."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests = max_requests
        self.max_bytes = max_bytes
        self.requests = self.bytes = 0
        self._by_owner: dict[tuple[str, str], int] = {}
        self._usual_seconds = 0.0

    def require_room(self, call: Call, requests: int, size: int) -> None:
        """Raises unless the call can have that much more room. One that is alone always can."""
        total, total_bytes = self.requests + requests, self.bytes + size
        if total <= self._max_requests and total_bytes < self.max_bytes:
            return
        if self.requests == call.requests:
            return
        if total <= _RESERVE * self._max_requests and total_bytes < _RESERVE * self.max_bytes:
            # A caller who has filled the queue cannot lock out the rest, nor they a whole batch.
            held = self._by_owner.get(call.owner, 0)
            is_first_batch = requests > 1 and held == call.requests
            if is_first_batch or 4 * (held + requests) <= max(self._by_owner.values()):
                return
        raise self.overloaded()

    def admit(self, call: Call, requests: int, size: int) -> None:
        """Gives the call that much more room, or raises."""
        self.require_room(call, requests, size)
        self.requests += requests
        self.bytes += size
        self._by_owner[call.owner] = self._by_owner.get(call.owner, 0) + requests
        call.requests += requests
        call.size += size

    def release(self, call: Call, served_seconds: float = 0) -> None:
        """Takes back all of the call's room, once no thread is at work for it."""
        if call.threads:
            call.when_idle = partial(self.release, call)
        elif call.requests:
            self.requests -= call.requests
            self.bytes -= call.size
            if held := self._by_owner.pop(call.owner) - call.requests:
                self._by_owner[call.owner] = held
            call.requests, call.when_idle = 0, None
        if served_seconds:
            self._usual_seconds += 0.1 * (served_seconds - self._usual_seconds)

    def overloaded(self) -> RetryableError:
        """Makes the refusal. After its delay, the calls that are here now will have left."""
        delay = min(max(self._usual_seconds, 0.05), 5)
        message = f"The server is overloaded. Try again in {delay:.2g} s."
        return RetryableError(message, "RESOURCE_EXHAUSTED", delay, reason="OVERLOADED")


class Uploads:
    """The requests that are still arriving. They take a place in a queue only once they are whole.

    A request that arrives at once is only noted here. `UploadWatcher` deals with the slow ones.
    """

    def __init__(self, inputs: AdmissionQueue, settings: Settings) -> None:
        self.inputs = inputs
        #: The calls that are being read, each with the task that waits for it.
        self.reading: dict[Call, asyncio.Task[Any]] = {}
        #: The inputs that wait for their turn to be read, the oldest first.
        self.waiting: dict[Call, asyncio.Future[None]] = {}
        self.turns: set[Call] = set()
        #: By connection: its bytes that are no longer in an unfinished request.
        self.settled_bytes: dict[str, int] = {}
        #: By slow call: its bytes so far, as last measured.
        self.arriving: dict[Call, int] = {}
        #: Wakes the watcher, which sleeps while every request arrives at once.
        self.needs_watching = asyncio.Event()
        #: With more connections than this, the watcher looks for those that have closed.
        self.most_connections = 256
        self._timer: asyncio.TimerHandle | None = None
        self._refusals: dict[Call, ConceptError] = {}
        self._most = settings.max_queued_other_requests  # Of streams, and as many of other calls.
        self._most_waiting = max(64, settings.max_queued_bytes // UNREAD_BYTES)
        self._largest = largest_message(settings)

    @property
    def is_crowded(self) -> bool:
        """Whether stalled uploads may be keeping others out."""
        return self.excess_bytes >= 0 or len(self.reading) > self._most

    @property
    def excess_bytes(self) -> int:
        """How far the inputs' queue would be past its limit, with what has arrived so far."""
        return self.inputs.bytes + sum(self.arriving.values()) - self.inputs.max_bytes

    async def read(self, call: Call, read: Callable[[], Awaitable[Any]]) -> Any:
        """Returns the call's next message, or raises if it is dropped before that has arrived."""
        if len(self.reading) >= 2 * self._most + _TURNS and not call.is_stream:
            raise self.inputs.overloaded()
        task = self.reading[call] = cast("asyncio.Task[Any]", asyncio.current_task())
        if not self._timer:
            self._timer = task.get_loop().call_later(WATCH_PERIOD_S, self._wake_watcher)
        try:
            content = await _shielded(read().__await__())
        except BaseException:
            self.settle(call, self.arriving.get(call) or self._largest)
            if (refusal := self._refusals.pop(call, None)) and not task.uncancel():
                raise refusal from None
            raise
        finally:
            self.reading.pop(call, None)
            self.arriving.pop(call, None)
        # On the generous side for framing, TLS and headers, which would otherwise add up.
        self.settle(call, len(content) * 65 // 64 + 1024 if content else 0)
        return content

    async def read_in_turn(self, call: Call, read: Callable[[], Awaitable[Any]]) -> Any:
        """Reads an input when its turn comes, unless the queue has filled by then."""
        if len(self.waiting) >= self._most_waiting:
            raise self.inputs.overloaded()
        turn = self.waiting[call] = asyncio.get_running_loop().create_future()
        try:
            self.give_turns()
            await turn
            self.inputs.require_room(call, 1, 0)
            return await self.read(call, read)
        finally:
            self.waiting.pop(call, None)
            self.turns.discard(call)
            self.give_turns()

    def give_turns(self) -> None:
        """Lets waiting inputs be read, while there are bytes to spare for them."""
        waiting = self.waiting
        while waiting and len(self.turns) < _TURNS:
            if self.excess_bytes >= 0 and any(self.arriving.values()):
                return
            call = next(iter(waiting))
            if perf_counter() - call.started > _CONGESTED_S:
                call = next(reversed(waiting))
            if not (turn := waiting.pop(call)).done():
                self.turns.add(call)
                turn.set_result(None)

    def drop(self, call: Call, refusal: ConceptError) -> None:
        """Ends a call that waits or is being read, with this error."""
        if (turn := self.waiting.pop(call, None)) and not turn.done():
            turn.set_exception(refusal)
        elif task := self.reading.pop(call, None):
            self._refusals[call] = refusal
            task.cancel()

    def settle(self, call: Call, size: int) -> None:
        """Notes that this many of the connection's bytes were read or thrown away."""
        self.settled_bytes[call.connection] = self.settled_bytes.get(call.connection, 0) + size

    def _wake_watcher(self) -> None:
        self._timer = None
        if self.reading or self.waiting or len(self.settled_bytes) > self.most_connections:
            self.needs_watching.set()


@types.coroutine
def _shielded(steps: Generator[Any, None, Any]) -> Generator[Any, None, Any]:
    """Awaits a read that runs on if its caller is cancelled, as `asyncio.shield` would with a task.

    grpcio never frees a message that arrives for a cancelled read (grpc/grpc#43360).
    """

    def discard(_: object) -> None:
        with suppress(Exception):  # The message comes in a StopIteration.
            next(steps)

    while True:
        try:
            arrival = next(steps)
        except StopIteration as finished:
            return finished.value
        try:
            yield next(_Shield(arrival).__await__())
        except asyncio.CancelledError:
            arrival.add_done_callback(discard)
            raise
        except Exception:
            continue  # The read meets its future's error at its next step.


class _Shield(asyncio.Future[Any]):
    """Has `arrival` wake the task directly: a further turn of the loop costs a stream 4%."""

    def __init__(self, arrival: asyncio.Future[Any]) -> None:
        super().__init__(loop=arrival.get_loop())
        self._arrival = arrival

    def add_done_callback(self, wake: Callable[[Any], object], /, *, context: Any = None) -> None:
        self._wake, self._context = wake, context
        self._arrival.add_done_callback(wake, context=context)

    def cancel(self, msg: Any = None) -> bool:
        if not self._arrival.remove_done_callback(self._wake):
            return False  # The task is about to wake, and is cancelled then.
        super().add_done_callback(self._wake, context=self._context)
        return super().cancel(msg)


class LimitError(ConceptError):
    """A request that is past a limit. It has no retry delay, since it would be refused again."""

    code = "RESOURCE_EXHAUSTED"


def largest_message(settings: Settings) -> int:
    """Returns the size past which gRPC itself ends a call, or a whole stream."""
    return settings.max_request_bytes + ENVELOPE_BYTES


def require_within(settings: Settings, setting: str, size: int, field: str) -> None:
    """Raises if `size` is more than the setting allows."""
    if size > (limit := getattr(settings, setting)):
        unit, reason = _LIMITS[setting]
        raise LimitError(
            f"The request has {size:,} {unit}, and this server takes at most {limit:,} "
            f"(its setting `{setting}`).",
            reason=reason,
            field=field,
            metadata={"setting": setting, "limit": str(limit)},
        )


def require_short_case_id(case_id: str) -> None:
    """Raises for a long case id: it goes into states and audit records, which must stay small."""
    if len(case_id) > LONGEST_CASE_ID:
        raise InvalidInputError(
            f"A case id has at most {LONGEST_CASE_ID} characters.",
            reason="INVALID_CASE_ID",
            field="case_id",
        )
