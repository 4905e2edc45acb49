"""The one error that the clients raise, and how a failed call becomes it."""

import contextlib
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from conceptserve.v1 import concept_service_pb2 as pb

_DETAILS_TRAILER = "grpc-status-details-bin"
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_TOO_LARGE = re.compile(r"larger than max \((\d+) vs")
# grpc.aio puts this in place of the server's status if a write fails as the stream ends.
_FAILED_WRITE = "Internal error from Core"


class ConceptServeError(Exception):
    """A failed call. The constructor takes the attributes.

    Attributes:
        message: What went wrong, for a person.
        code: The gRPC status.
        reason: A stable word for programs, such as "UNKNOWN_CONCEPT".
        field: The part of the request that is at fault.
        metadata: The variable parts of `message`.
        retry_delay: Seconds after which another try may succeed, if one may.
        request_id: Finds the call in the server's log.
    """

    def __init__(
        self,
        message: str,
        *,
        code: grpc.StatusCode,
        reason: str,
        field: str | None = None,
        metadata: Mapping[str, str] | None = None,
        retry_delay: float | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.reason = reason
        self.field = field
        self.metadata = dict(metadata or {})
        self.retry_delay = retry_delay
        self.request_id = request_id

    def __reduce__(self) -> tuple[Any, ...]:
        # Lets the error cross a process pool, in spite of its keyword-only arguments.
        return partial(type(self), code=self.code, reason=self.reason), self.args, vars(self)


def invalid(message: str, reason: str, field: str | None = None) -> ConceptServeError:
    """Makes the error for a request that cannot even be sent."""
    code = grpc.StatusCode.INVALID_ARGUMENT
    return ConceptServeError(message, code=code, reason=reason, field=field)


def malformed_reply(cause: str) -> ConceptServeError:
    """Makes the error for a reply that does not fit its request."""
    message = f"The server's reply cannot be used: {cause}."
    return ConceptServeError(message, code=grpc.StatusCode.INTERNAL, reason="MALFORMED_REPLY")


def request_too_large(size: int) -> ConceptServeError:
    """Makes the error for a message that the server's gRPC does not take."""
    return ConceptServeError(
        f"The request has {size:,} bytes, more than the server takes "
        "(its setting `max_request_bytes`).",
        code=grpc.StatusCode.RESOURCE_EXHAUSTED,
        reason="REQUEST_TOO_LARGE",
    )


def read_error(error: pb.Error) -> ConceptServeError:
    """Converts the error of one item of a batch or a stream."""
    return ConceptServeError(
        error.message,
        code=_CODES.get(error.code, grpc.StatusCode.UNKNOWN),
        reason=error.reason,
        field=error.field or None,
        metadata=error.metadata,
        retry_delay=_retry_delay(error),
    )


def read_failure(failure: grpc.RpcError, address: str, timeout: float) -> ConceptServeError:
    """Converts a failed call's status and details."""
    info = error_details_pb2.ErrorInfo()
    bad_request = error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    request = error_details_pb2.RequestInfo()
    trailers: Any = failure.trailing_metadata() or ()
    with contextlib.suppress(DecodeError):
        status = status_pb2.Status.FromString(dict(tuple(trailers)).get(_DETAILS_TRAILER, b""))
        for detail in status.details:
            any(map(detail.Unpack, (info, bad_request, retry, request)))

    code = failure.code()
    message, reason = failure.details() or code.name, info.reason or code.name
    if not info.reason and code is grpc.StatusCode.UNAVAILABLE:
        message = (
            f"No server answers at {address}. Is `conceptserve serve` running, and do both sides "
            f"agree on TLS? ({message})"
        )
        reason = "SERVER_UNREACHABLE"
    elif not info.reason and code is grpc.StatusCode.DEADLINE_EXCEEDED:
        message = f"The server at {address} did not answer within {timeout:g} s."
    elif not info.reason and message == _FAILED_WRITE:
        message = (
            f"The stream to {address} ended while a request was being sent, as when the server "
            "stops, and gRPC lost the cause. Open a new stream."
        )
        code, reason = grpc.StatusCode.UNAVAILABLE, "STREAM_BROKEN"
    elif not info.reason and (too_large := _TOO_LARGE.search(message)):
        refusal = request_too_large(int(too_large[1]))
        message, reason = f"{refusal.message} ({message})", refusal.reason
    field = next((violation.field for violation in bad_request.field_violations), None)
    return ConceptServeError(
        message,
        code=code,
        reason=reason,
        field=field,
        metadata=info.metadata,
        retry_delay=_retry_delay(retry),
        request_id=request.request_id or None,
    )


def _retry_delay(holder: Any) -> float | None:
    return holder.retry_delay.ToNanoseconds() / 1e9 if holder.HasField("retry_delay") else None
