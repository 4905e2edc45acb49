"""Turns an error into what the caller gets."""

from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call

ERROR_DOMAIN = "conceptserve"


class RetryableError(ConceptError):
    """The same request may succeed after `retry_delay` seconds."""

    def __init__(self, message: str, code: str, retry_delay: float, **details: Any) -> None:
        super().__init__(message, **details)
        self.code = code
        self.retry_delay = retry_delay


def error_message(error: ConceptError) -> pb.Error:
    """Shortens every text: a caller's gRPC drops trailers over 8 KiB, and the cause with them."""
    message = pb.Error(
        code=grpc.StatusCode[error.code].value[0],
        reason=error.reason,
        message=_clip(error.message, 1000),
        field=error.field,
        metadata={key: _clip(value, 200) for key, value in error.metadata.items()},
    )
    if isinstance(error, RetryableError):
        message.retry_delay.FromMilliseconds(round(error.retry_delay * 1000))
    return message


async def abort(call: Call, cause: ConceptError) -> NoReturn:
    """Ends the call with the error's status and details."""
    error = error_message(cause)
    status = status_pb2.Status(code=error.code, message=error.message)
    metadata = dict(error.metadata)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason, domain=ERROR_DOMAIN, metadata=metadata)
    )
    if error.field:
        fault = error_details_pb2.BadRequest()
        fault.field_violations.add(field=error.field, description=_clip(error.message, 400))
        status.details.add().Pack(fault)
    if error.HasField("retry_delay"):
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=error.retry_delay))
    status.details.add().Pack(error_details_pb2.RequestInfo(request_id=call.request_id))
    await call.context.abort_with_status(rpc_status.to_status(status))
    raise AssertionError("abort_with_status raises")


def _clip(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")
