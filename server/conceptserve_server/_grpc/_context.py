"""gRPC's side of a call: what it knows about the caller, and the status that an error becomes."""

import asyncio
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call, RetryableError

ERROR_DOMAIN = "conceptserve"


@dataclass(slots=True)
class GrpcPeer:
    """The `Peer` of a gRPC call."""

    context: Any
    system: ClassVar[str] = "grpc"

    def header(self, name: str) -> str:
        metadata = self.context.invocation_metadata() or ()
        return next((str(value) for key, value in metadata if key == name), "")

    def certified_name(self) -> str:
        facts = self.context.auth_context()
        names = facts.get("x509_subject_alternative_name") or facts.get("x509_common_name")
        return str((names or facts["x509_subject"])[0], errors="replace")

    def has_expired(self) -> bool:
        remaining = self.context.time_remaining()
        return remaining is not None and bool(remaining < 0.02)  # The caller's clock ends first.


def error_message(error: ConceptError) -> pb.Error:
    """Makes an error's message, shortened: a caller's gRPC drops trailers of over 8 KiB."""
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


def error_details(error: pb.Error, call: Call) -> Iterator[Message]:
    """Yields the `google.rpc` messages that go with a failed call's status."""
    metadata = dict(error.metadata)
    yield error_details_pb2.ErrorInfo(reason=error.reason, domain=ERROR_DOMAIN, metadata=metadata)
    if error.field:
        fault = error_details_pb2.BadRequest()
        fault.field_violations.add(field=error.field, description=_clip(error.message, 400))
        yield fault
    if error.HasField("retry_delay"):
        yield error_details_pb2.RetryInfo(retry_delay=error.retry_delay)
    yield error_details_pb2.RequestInfo(request_id=call.request_id)


async def abort(context: Any, call: Call, cause: ConceptError) -> NoReturn:
    """Ends the call with the error's status and details."""
    error = error_message(cause)
    status = status_pb2.Status(code=error.code, message=error.message)
    for detail in error_details(error, call):
        status.details.add().Pack(detail)
    await end_with(context.abort_with_status(rpc_status.to_status(status)))


async def end_with(aborting: Awaitable[None]) -> NoReturn:
    """Awaits an abort. If the connection breaks under its status, the call was cancelled."""
    try:
        await aborting
    except grpc.aio.AbortError:
        raise
    except Exception as error:  # gRPC would log it as a fault of the handler.
        raise asyncio.CancelledError from error
    raise AssertionError("an abort raises")


def _clip(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")
