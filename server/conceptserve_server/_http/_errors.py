"""Errors as the Connect protocol writes them: an HTTP status, and JSON with gRPC's details."""

import base64
import json
import math
from collections.abc import Iterable

from google.protobuf.json_format import MessageToDict
from starlette.types import Scope, Send

from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._grpc import error_details, error_message
from ._peer import HttpPeer

Headers = Iterable[tuple[bytes, bytes]]

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "FAILED_PRECONDITION": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
_STATUS_HEADERS = {401: (b"www-authenticate", b"Bearer"), 405: (b"allow", b"POST")}
_ALWAYS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))


class HttpError(ConceptError):
    """A refusal that only HTTP has, with a status of its own."""

    def __init__(self, message: str, status: int, code: str, reason: str) -> None:
        super().__init__(message, reason=reason)
        self.status, self.code = status, code


async def send_reply(
    send: Send, status: int, kind: bytes, body: bytes, headers: Headers = ()
) -> None:
    """Sends a whole reply, which no cache may keep."""
    sent = [(b"content-type", kind), (b"content-length", b"%d" % len(body)), *_ALWAYS, *headers]
    await send({"type": "http.response.start", "status": status, "headers": sent})
    await send({"type": "http.response.body", "body": body})


async def send_error(
    scope: Scope, send: Send, cause: ConceptError, call: Call | None = None
) -> None:
    """Sends the error of a call, or of a request that became none."""
    error = error_message(cause)
    details = [
        {
            "type": detail.DESCRIPTOR.full_name,
            "value": base64.b64encode(detail.SerializeToString()).decode().rstrip("="),
            "debug": MessageToDict(detail),
        }
        for detail in error_details(error, call or Call("", HttpPeer(scope)))
    ]
    body = {"code": cause.code.lower(), "message": error.message, "details": details}
    status = cause.status if isinstance(cause, HttpError) else _STATUSES.get(cause.code, 500)
    headers = [_STATUS_HEADERS[status]] if status in _STATUS_HEADERS else []
    if isinstance(cause, RetryableError):
        headers.append((b"retry-after", b"%d" % math.ceil(cause.retry_delay)))
    await send_reply(send, status, b"application/json", json.dumps(body).encode(), headers)


def unsupported_type(advice: str) -> HttpError:
    """Makes the error for a body of a kind that the route does not take."""
    return HttpError(advice, 415, "INVALID_ARGUMENT", "UNSUPPORTED_MEDIA_TYPE")
