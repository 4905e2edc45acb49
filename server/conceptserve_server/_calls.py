"""What every RPC shares: parsing, metrics, and turning an error into a status."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._errors import ConceptError, InvalidInputError
from conceptserve_server._metrics import Metrics

logger = logging.getLogger(__name__)

Request = TypeVar("Request", bound=Message)
ERROR_DOMAIN = "conceptserve"


@dataclass(slots=True)
class Call:
    """What a method has found out about its call, for the metrics."""

    model: str = ""


def unary_handler(
    rpc: str,
    request_type: type[Request],
    method: Callable[[Request, Call], Awaitable[Message]],
    metrics: Metrics,
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """Wraps `method` for gRPC."""

    async def handle(content: bytes, context: Any) -> bytes:
        call, started = Call(), time.perf_counter()
        status = "CANCELLED"  # What is left when the task is cancelled, at any await.
        try:
            reply = await method(parse(request_type, content), call)
            status = "OK"
            return reply.SerializeToString()
        except Exception as raised:
            error = _explained(raised, rpc)
            status = error.code
        finally:
            if status == "CANCELLED" and _has_expired(context):
                status = "DEADLINE_EXCEEDED"
            metrics.record_call(rpc, call.model, status, time.perf_counter() - started)
        await context.abort_with_status(rpc_status.to_status(_status_of(error_message(error))))
        raise AssertionError("abort_with_status raises")

    return grpc.unary_unary_rpc_method_handler(handle)


def parse(request_type: type[Request], content: bytes) -> Request:
    """The request in `content`."""
    # gRPC would do this for us, but answers a malformed request with UNKNOWN and a traceback.
    try:
        return request_type.FromString(content)
    except DecodeError:
        raise InvalidInputError(
            f"The request is not a valid {request_type.__name__}.", reason="MALFORMED_REQUEST"
        ) from None


async def answer_item(
    rpc: str,
    request: Request,
    method: Callable[[Request, Call], Awaitable[Message]],
    metrics: Metrics,
) -> Message:
    """The reply to one item of a batch or a stream, or a `pb.Error`. Counted as a call is."""
    call, started = Call(), time.perf_counter()
    status = "CANCELLED"
    try:
        reply = await method(request, call)
        status = "OK"
        return reply
    except Exception as raised:
        error = _explained(raised, rpc)
        status = error.code
        return error_message(error)
    finally:
        metrics.record_call(rpc, call.model, status, time.perf_counter() - started)


def error_message(error: ConceptError) -> pb.Error:
    """Shortens every text: a caller's gRPC drops trailers over 8 KiB, and the cause with them."""
    return pb.Error(
        code=grpc.StatusCode[error.code].value[0],
        reason=error.reason,
        message=_clip(error.message, 1000),
        field=error.field,
        metadata={key: _clip(value, 200) for key, value in error.metadata.items()},
    )


def _has_expired(context: Any) -> bool:
    # The caller's clock runs out a moment before ours does.
    remaining = context.time_remaining()
    return remaining is not None and bool(remaining < 0.02)


def _explained(error: Exception, rpc: str) -> ConceptError:
    if isinstance(error, ConceptError):
        return error
    logger.error("%s failed unexpectedly.", rpc, exc_info=error)
    return ConceptError("The server failed unexpectedly. Its log has the cause.")


def _status_of(error: pb.Error) -> status_pb2.Status:
    status = status_pb2.Status(code=error.code, message=error.message)
    metadata = dict(error.metadata)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain=ERROR_DOMAIN, metadata=metadata)
    )
    if error.field:
        fault = error_details_pb2.BadRequest()
        fault.field_violations.add(field=error.field, description=_clip(error.message, 400))
        status.details.add().Pack(fault)
    return status


def _clip(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")
