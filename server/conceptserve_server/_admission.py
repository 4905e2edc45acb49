"""Bounds what a worker holds, and refuses the rest at once."""

import asyncio
from typing import Any

from conceptserve_server._call import Call
from conceptserve_server._statuses import RetryableError

# A request's size is unknown until it has arrived, so only a few arrive at a time.
_UPLOADS_AT_ONCE = 4
# After this long, one on a slow link stops holding up the others.
_UPLOAD_TURN_S = 0.25


class Gate:
    """Counts the requests and bytes of one queue, from their arrival to their replies."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self._requests = self._bytes = 0
        self._usual_seconds = 0.0
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)

    def admit(self, call: Call, requests: int, size: int) -> None:
        """Gives the call that much more room, or raises. A call that is alone always fits."""
        if (
            self._requests + requests > self._max_requests or self._bytes + size >= self._max_bytes
        ) and self._requests > call.requests:
            # By then, the calls that are here now will have left.
            delay = min(max(self._usual_seconds, 0.05), 5)
            raise RetryableError(
                f"The server is overloaded. Try again in {delay:.2g} s.",
                "RESOURCE_EXHAUSTED",
                delay,
                reason="OVERLOADED",
            )
        self._requests += requests
        self._bytes += size
        call.requests += requests
        call.size += size

    def release(self, call: Call, served_seconds: float = 0) -> None:
        """Takes back all of the call's room."""
        self._requests -= call.requests
        self._bytes -= call.size
        if served_seconds:
            self._usual_seconds += 0.1 * (served_seconds - self._usual_seconds)

    async def read_in_turn(self, call: Call) -> Any:
        """The call's request, unless the queue fills while it waits for its turn."""
        await self._uploads.acquire()
        holding = True

        def end_turn() -> None:
            nonlocal holding
            if holding:
                holding = False
                self._uploads.release()

        timer = asyncio.get_running_loop().call_later(_UPLOAD_TURN_S, end_turn)
        try:
            self.admit(call, 0, 0)
            return await call.context.read()
        finally:
            timer.cancel()
            end_turn()
