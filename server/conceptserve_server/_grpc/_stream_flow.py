"""A stream's flow: how far reading may run ahead, and how replies leave."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from conceptserve.v1 import concept_service_pb2 as pb
from ._raw_views import RawReviewResponse

#: The largest batch, either way. Well under the 4 MiB that a gRPC client takes by default.
BATCH_BYTES = 1 << 20

Result = TypeVar("Result")


class CallerGoneError(Exception):
    """A stream can no longer be read or written. No fault of the server's."""


async def with_caller(transfer: Awaitable[Result]) -> Result:
    """Awaits a read or a write. gRPC's errors for one that fails have no common class."""
    try:
        return await transfer
    except Exception as error:
        raise CallerGoneError from error


class Window:
    """The requests that were started and whose replies are not yet written."""

    def __init__(self, requests: int, size: int) -> None:
        self._requests_left = requests
        self._bytes_left = size
        self._changed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        """Whether the next request must wait."""
        return self._requests_left <= 0 or self._bytes_left <= 0

    def enter(self, size: int) -> None:
        """Counts a request."""
        self._requests_left -= 1
        self._bytes_left -= size

    def leave(self, requests: int, size: int) -> None:
        """Gives back their room."""
        self._requests_left += requests
        self._bytes_left += size
        self._changed.set()

    async def room(self) -> None:
        """Returns when the window is not full."""
        while self.is_full:
            self._changed.clear()
            await self._changed.wait()


class Outbox:
    """A stream's unsent replies. gRPC takes one write at a time, so several may share one."""

    def __init__(
        self,
        write: Callable[[bytes], Awaitable[None]],
        window: Window,
        tasks: asyncio.TaskGroup,
        patience: float,
    ) -> None:
        #: Set once the caller has shown that it knows batches.
        self.packs = False
        self._write = write
        self._window = window
        self._tasks = tasks
        # Each reply, with its request's size.
        self._waiting: deque[tuple[bytes, int]] = deque()
        self._is_writing = False
        self._patience, self._write_began = patience, 0.0
        self._check_progress()

    def close(self) -> None:
        """Stops the timer."""
        self._timer.cancel()

    def put(self, reply: pb.ReviewResponse, request_size: int) -> None:
        """Queues a reply. Its request leaves the window once it is written."""
        self._waiting.append((reply.SerializeToString(), request_size))
        if not self._is_writing:
            self._is_writing, self._write_began = True, time.monotonic()
            # A task starts in the loop's next turn, by when this turn's replies are all here.
            self._tasks.create_task(self._write_all())

    async def _write_all(self) -> None:
        while self._waiting:
            replies, request_sizes = zip(*self._take(), strict=True)
            message = replies[0]
            if len(replies) > 1:
                message = RawReviewResponse(batch={"responses": replies}).SerializeToString()
            await with_caller(self._write(message))
            self._write_began = time.monotonic()
            self._window.leave(len(replies), sum(request_sizes))
        self._is_writing = False

    def _check_progress(self) -> None:
        """Ends the stream of a caller who takes no replies. A timer for each write is costly."""
        left = self._patience - self._is_writing * (time.monotonic() - self._write_began)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check_progress)
        else:
            self._tasks.create_task(_give_up())

    def _take(self) -> list[tuple[bytes, int]]:
        waiting = self._waiting
        taken = [waiting.popleft()]
        size = len(taken[0][0])
        while self.packs and waiting and (size := size + len(waiting[0][0])) <= BATCH_BYTES:
            taken.append(waiting.popleft())
        return taken


async def _give_up() -> None:
    raise CallerGoneError
