"""What every RPC shares: access, admission, parsing, metrics, logs and traces."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from itertools import repeat
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from conceptserve_runtime._common import ConceptError, InvalidInputError
from conceptserve_server._access import Access
from conceptserve_server._admission import Gate
from conceptserve_server._arrivals import ArrivalClock
from conceptserve_server._call import Call
from conceptserve_server._metrics import Metrics
from conceptserve_server._process import Settings
from conceptserve_server._statuses import abort, error_message

if TYPE_CHECKING:
    from conceptserve_server._traces import Traces

logger = logging.getLogger(__name__)

Request = TypeVar("Request", bound=Message)
Method = Callable[[Request, Call], Awaitable[Message]]
MethodForMany = Callable[[Sequence[tuple[Request, Call]]], Sequence[Message | Exception]]


class Calls:
    """One worker's way in. What is switched off is None, and costs a call nothing."""

    def __init__(self, settings: Settings, metrics: Metrics, traces: "Traces | None") -> None:
        self.access = Access(settings) if settings.authenticates else None
        # Two queues, so that a flood of images does not lock out corrections.
        self.inputs = Gate(settings.max_queued_requests, settings.max_queued_bytes)
        self.others = Gate(settings.max_queued_other_requests, settings.max_queued_bytes)
        self._clock = ArrivalClock() if settings.audit_log else None
        self._metrics = metrics
        self._traces = traces
        self._log_requests = settings.log_requests

    def unary_handler(
        self, rpc: str, request_type: type[Request], method: Method[Request], gate: Gate
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """Wraps `method` for gRPC."""
        access, clock, takes_turns = self.access, self._clock, gate is self.inputs

        async def handle(_: object, context: Any) -> bytes:
            call, started = Call(rpc, context), perf_counter()
            status = "CANCELLED"  # What is left when the task is cancelled, at any await.
            if clock:
                call.received = clock()
            try:
                if access:
                    access.admit(call)
                gate.admit(call, 1, 0)
                content = await (gate.read_in_turn(call) if takes_turns else context.read())
                started = perf_counter()
                request = parse(request_type, content)
                gate.admit(call, 0, len(content))
                content = None  # The request has its own copy.
                reply = await method(request, call)
                status = "OK"
                return reply.SerializeToString()
            except Exception as raised:
                error = explained(raised, call)
                status = error.code
            finally:
                seconds = perf_counter() - started
                gate.release(call, seconds if status == "OK" else 0)
                self.finish(call, status, seconds)
            # gRPC keeps the exception that ends a call in a cycle, and with it this frame.
            request = content = None  # type: ignore[assignment]
            return await abort(call, error.with_traceback(None))

        # Declared as a stream, a request can be refused before it is read. Callers cannot tell.
        return grpc.stream_unary_rpc_method_handler(handle)

    async def answer_item(
        self,
        call: Call,
        request: Request,
        method: Method[Request],
        gate: Gate | None = None,
        size: int = 0,
    ) -> Message:
        """The reply to one item, or a `pb.Error`. A batch's items were admitted together."""
        started, status = perf_counter(), "CANCELLED"
        if self._clock:  # Tasks start in the order that they were made in, which is the caller's.
            call.received = self._clock()
        try:
            if gate:
                if self.access:
                    self.access.admit(call)
                gate.admit(call, 1, size)
            reply = await method(request, call)
            status = "OK"
            return reply
        except Exception as raised:
            error = explained(raised, call)
            status = error.code
            return error_message(error.with_traceback(None))
        finally:
            seconds = perf_counter() - started
            if gate:
                gate.release(call, seconds if status == "OK" else 0)
            self.finish(call, status, seconds)

    def answer_together(
        self, items: Sequence[tuple[Request, Call]], method: MethodForMany[Request]
    ) -> list[Message]:
        """`answer_item` for items that are answered at once, and so take no room in a queue."""
        started = perf_counter()
        refusals = [self._refusal(call) for _, call in items]
        admitted = [item for item, no in zip(items, refusals, strict=True) if not no]
        try:
            answers = iter(method(admitted))
        except Exception as raised:
            answers = repeat(explained(raised, admitted[0][1]))
        seconds, replies = perf_counter() - started, []
        for (_, call), refusal in zip(items, refusals, strict=True):
            result, status = refusal or next(answers), "OK"
            if isinstance(result, Exception):
                error = explained(result, call)
                result, status = error_message(error.with_traceback(None)), error.code
            replies.append(result)
            self.finish(call, status, seconds)
        return replies

    def admit_batch(self, call: Call, items: int) -> None:
        """Counts a batch, which came in as one request, as one for each of its items."""
        if items > 1:
            self.inputs.admit(call, items - 1, 0)
            if self.access:
                self.access.charge(call.caller, items - 1)

    async def require_caller(self, call: Call) -> None:
        """Ends a stream whose caller may not open it."""
        if error := self._refusal(call):
            self.finish(call, error.code, 0)
            await abort(call, error)

    def finish(self, call: Call, status: str, seconds: float) -> None:
        """Counts, logs and traces a call that has ended."""
        if status == "CANCELLED" and _has_expired(call.context):
            status = "DEADLINE_EXCEEDED"
        self._metrics.record_call(call.rpc, call.model, status, seconds)
        trace_id = self._traces.record(call, status, seconds) if self._traces else None
        if self._log_requests:
            fields = _fields(call) | {"status": status, "seconds": round(seconds, 6)}
            fields |= {"trace_id": trace_id} if trace_id else {}
            logger.info("%s %s [%s]", call.rpc, status, call.request_id, extra={"fields": fields})

    def _refusal(self, call: Call) -> ConceptError | None:
        try:
            if self.access:
                self.access.admit(call)
        except ConceptError as error:
            return error.with_traceback(None)
        return None


def parse(request_type: type[Request], content: Any) -> Request:
    """The request in `content`, which is gRPC's EOF if the caller sent none."""
    # gRPC would do this for us, but answers a malformed request with UNKNOWN and a traceback.
    try:
        return request_type.FromString(content)
    except (DecodeError, TypeError):
        raise InvalidInputError(
            f"The request is not a valid {request_type.__name__}.", reason="MALFORMED_REQUEST"
        ) from None


def _has_expired(context: Any) -> bool:
    # The caller's clock runs out a moment before ours does.
    remaining = context.time_remaining()
    return remaining is not None and bool(remaining < 0.02)


def _fields(call: Call) -> dict[str, object]:
    return {name: getattr(call, name) for name in ("request_id", "rpc", "caller", "model")}


def explained(error: Exception, call: Call) -> ConceptError:
    """The error for the caller. An unexpected one is logged, and says where to find that."""
    if isinstance(error, ConceptError):
        return error
    extra = {"fields": _fields(call)}
    logger.error(
        "%s failed unexpectedly [%s].", call.rpc, call.request_id, exc_info=error, extra=extra
    )
    return ConceptError(
        f"The server failed unexpectedly. Its log has the cause, under {call.request_id}."
    )
