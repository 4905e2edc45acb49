"""Counts the bytes of slow uploads, and drops those that stall or do not fit.

gRPC shows nothing of a message until it is whole. But the kernel counts each connection's bytes,
and what no finished request accounts for must belong to the unfinished ones, which share it.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from time import perf_counter

from conceptserve_server._call import Call, RetryableError
from conceptserve_server._process import ConnectionMeter, Settings
from ._admission import WATCH_PERIOD_S, Uploads, largest_message

# It looks less often while only streams are open, which are mostly idle.
_STREAMS_PERIOD_S = 0.25
# Fewer bytes than this in one period are pings and health checks, and no progress.
_NOISE_BYTES = 256
# When others need the room, an upload has stalled after this long.
_CROWDED_STALL_S = 1
#: A whole upload, or the sending of a stream's reply, may take this many times `stall_seconds`.
LONGEST_TRANSFER = 60
# Dropping an upload with fewer bytes would free next to nothing.
_SMALL_BYTES = 64 << 10


@dataclass(slots=True)
class _Traffic:
    """What was last measured on one connection."""

    received: int
    #: When it last made progress.
    active: float
    had_unary: bool = False


class UploadWatcher:
    """Looks at the `Uploads` many times a second, for as long as there are any."""

    def __init__(self, uploads: Uploads, settings: Settings) -> None:
        self._uploads = uploads
        self._stall_seconds = settings.stall_seconds
        self._largest = largest_message(settings)
        self._meter = ConnectionMeter()
        self._first_seen: dict[Call, float] = {}
        self._traffic: dict[str, _Traffic] = {}

    async def run(self) -> None:
        """Watches until it is cancelled."""
        uploads = self._uploads
        while True:
            if not (uploads.reading or uploads.waiting or self._traffic):
                self._first_seen = {}
                uploads.needs_watching.clear()
                await uploads.needs_watching.wait()
            self._look(now := perf_counter())
            only_streams = uploads.reading and all(call.is_stream for call in uploads.reading)
            pause = _STREAMS_PERIOD_S if only_streams else WATCH_PERIOD_S
            # Many connections take long to measure, and must not take the event loop's time.
            await asyncio.sleep(max(pause, min(20 * (perf_counter() - now), 1)))

    def _look(self, now: float) -> None:
        uploads = self._uploads
        slow = [call for call in uploads.reading if call in self._first_seen]
        self._first_seen = {call: self._first_seen.get(call, now) for call in uploads.reading}
        if slow or self._traffic:
            self._measure(slow, now)
            self._drop_stalled(slow, now)
            self._drop_excess(now)
        for call in [each for each in uploads.waiting if now - each.started > self._stall_seconds]:
            uploads.drop(call, uploads.inputs.overloaded())
        uploads.turns.difference_update(slow)  # They are counted now, so others may start.
        uploads.give_turns()
        if len(uploads.settled_bytes) > uploads.most_connections:
            self._forget_closed_connections()

    def _measure(self, slow: list[Call], now: float) -> None:
        settled, before = self._uploads.settled_bytes, self._traffic
        calls_on: dict[str, list[Call]] = defaultdict(list)
        for call in slow:
            calls_on[call.connection].append(call)
        self._traffic = {}
        for connection, received in self._meter.received({*calls_on, *before}).items():
            traffic = before.get(connection) or _Traffic(received, now)
            calls, new = calls_on[connection], received - traffic.received
            unary = [call for call in calls if not call.is_stream]
            unsettled = max(0, received - settled.get(connection, 0))
            if traffic.had_unary and not unary:  # What the estimates left over ends here.
                unsettled = 0
            elif new < _NOISE_BYTES:
                unsettled = max(0, unsettled - new)
            else:
                traffic.active = now
            settled[connection] = received - unsettled
            traffic.received, traffic.had_unary = received, bool(unary)
            for call in calls:  # A stream beside an upload is most likely idle.
                share = 0 if unary and call.is_stream else unsettled // len(unary or calls)
                self._uploads.arriving[call] = min(share, self._largest)
                self._traffic[connection] = traffic

    def _drop_stalled(self, slow: list[Call], now: float) -> None:
        uploads, is_crowded = self._uploads, self._uploads.is_crowded
        patience = min(self._stall_seconds, _CROWDED_STALL_S) if is_crowded else self._stall_seconds
        for call in slow:
            if call.is_stream and not (is_crowded and uploads.arriving.get(call, 0) > _SMALL_BYTES):
                continue
            since, traffic = self._first_seen[call], self._traffic.get(call.connection)
            if traffic and now - max(traffic.active, since) > patience:
                uploads.drop(call, _stalled(f"Nothing of it has arrived for {patience:g} s"))
            elif not call.is_stream and now - since > (
                most := LONGEST_TRANSFER * self._stall_seconds
            ):
                uploads.drop(call, _stalled(f"It has been arriving for over {most:g} s"))

    def _drop_excess(self, now: float) -> None:
        """Drops the overdue uploads, and then the newest, until the rest fit. One always stays."""
        uploads, since = self._uploads, self._first_seen
        sizes = {call: size for call, size in uploads.arriving.items() if call in uploads.reading}
        excess = uploads.inputs.bytes + sum(sizes.values()) - uploads.inputs.max_bytes
        large = [call for call, size in sizes.items() if size > _SMALL_BYTES]
        large.sort(key=lambda call: (now - since[call] < self._stall_seconds, -since[call]))
        for call in large[:-1]:
            if excess <= 0:
                return
            excess -= sizes[call]
            uploads.drop(call, uploads.inputs.overloaded())

    def _forget_closed_connections(self) -> None:
        settled = self._uploads.settled_bytes
        for connection in settled.keys() - self._meter.received(set(settled)).keys():
            del settled[connection]
        self._uploads.most_connections = 2 * len(settled) + 256


def _stalled(cause: str) -> RetryableError:
    message = f"The upload of the request has stalled. {cause}. Send it again."
    return RetryableError(message, "UNAVAILABLE", 0.1, reason="UPLOAD_STALLED")
