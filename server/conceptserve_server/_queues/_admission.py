"""Admission: bounds each request, and all that a worker holds, and refuses the rest at once."""

import asyncio
from collections.abc import Awaitable, Callable

from conceptserve_runtime._common import ConceptError, InvalidInputError
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._process import Settings

# A request's size is unknown until it has arrived, so only a few arrive at a time.
_UPLOADS_AT_ONCE = 4
# After this long, one on a slow link stops holding up the others.
_UPLOAD_TURN_S = 0.25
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

    async def read_in_turn(self, call: Call, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """Reads the call's request when its turn comes, unless the queue has filled by then."""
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
            return await read()
        finally:
            timer.cancel()
            end_turn()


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
