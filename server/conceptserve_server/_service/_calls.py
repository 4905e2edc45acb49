"""A call's life, for every protocol: authenticate, admit, answer, and count, log and trace it."""

import logging
import time
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, TypeVar

from conceptserve_runtime._common import ConceptError
from conceptserve_server._access import AccessControl
from conceptserve_server._call import Call, without_frames
from conceptserve_server._process import Settings
from conceptserve_server._queues import AdmissionQueue, Uploads
from conceptserve_server._telemetry import Metrics, Traces

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
#: Reads a call's request, given the protocol's way to do so.
Upload = Callable[[Call, Callable[[], Awaitable[Any]]], Awaitable[Any]]
_WITH_INPUTS = ("Predict", "BatchPredict", "ModelInfer", "Preview")


class Calls:
    """One worker's way in. What is switched off is None, and costs a call nothing."""

    def __init__(self, settings: Settings, metrics: Metrics, traces: Traces | None) -> None:
        self.access = AccessControl(settings) if settings.authenticates else None
        # Apart, so that a flood of images does not lock out corrections.
        self.inputs = AdmissionQueue(settings.max_queued_requests, settings.max_queued_bytes)
        self.others = AdmissionQueue(settings.max_queued_other_requests, settings.max_queued_bytes)
        self.streams = AdmissionQueue(settings.max_queued_other_requests, settings.max_queued_bytes)
        self.uploads = Uploads(self.inputs, settings)
        self._settings = settings
        self._metrics = metrics
        self._traces = traces
        self._last_received = 0

    def entrance(self, rpc: str) -> tuple[AdmissionQueue, Upload]:
        """Returns the queue that admits a unary RPC, and how its request is read."""
        if rpc in _WITH_INPUTS:
            return self.inputs, self.uploads.read_in_turn
        return self.others, self.uploads.read

    async def run(
        self,
        call: Call,
        work: Callable[[Call], Awaitable[Result]],
        queue: AdmissionQueue | None = None,
        size: int | None = 0,
        *,
        authenticate: bool = True,
    ) -> Result | ConceptError:
        """Returns what `work` returns, or the error to give the caller.

        The call holds a place and `size` bytes in `queue` until it ends. With no `size`, its
        request is yet to be read, and `work` admits it then. There is no queue for the items of a
        batch, which were admitted with it, or for work that never waits.
        """
        call.started, status = perf_counter(), "CANCELLED"  # A task can be cancelled at any await.
        if self._settings.audit_log:
            # Calls are recorded as they end, so the log keeps their order of arrival in this way.
            call.received = max(time.time_ns() // 1000, self._last_received + 1)
            self._last_received = call.received
        try:
            if self.access and authenticate:
                self.access.admit(call)
            call.owner = call.caller or call.connection, call.rpc
            if queue and size is None:
                queue.require_room(call, 1, 0)
            elif queue:
                queue.admit(call, 1, size or 0)
            result = await work(call)
            status = "OK"
            return result
        except Exception as raised:
            error = raised if isinstance(raised, ConceptError) else _unexpected(raised, call)
            status = error.code
            return without_frames(error)
        finally:
            seconds = 0 if call.is_stream else perf_counter() - call.started
            if queue:
                queue.release(call, seconds if status == "OK" else 0)
            if not call.is_stream or status not in ("OK", "CANCELLED"):
                self.record(call, status, seconds)

    def record(self, call: Call, status: str, seconds: float) -> None:
        """Counts, logs and traces a call that has ended."""
        if status == "CANCELLED" and call.peer.has_expired():
            status = "DEADLINE_EXCEEDED"
        self._metrics.record_call(call.rpc, call.model, status, seconds)
        trace_id = self._traces.record(call, status, seconds) if self._traces else None
        if self._settings.log_requests:
            fields = _fields(call) | {"status": status, "seconds": round(seconds, 6)}
            fields |= {"trace_id": trace_id} if trace_id else {}
            logger.info("%s %s [%s]", call.rpc, status, call.request_id, extra={"fields": fields})


def _fields(call: Call) -> dict[str, object]:
    return {name: getattr(call, name) for name in ("request_id", "rpc", "caller", "model")}


def _unexpected(error: Exception, call: Call) -> ConceptError:
    """Logs a bug, and makes the caller's error, which only says where to find it."""
    extra = {"fields": _fields(call)}
    logger.error(
        "%s failed unexpectedly [%s].", call.rpc, call.request_id, exc_info=error, extra=extra
    )
    return ConceptError(
        f"The server failed unexpectedly. Its log has the cause, under {call.request_id}."
    )
