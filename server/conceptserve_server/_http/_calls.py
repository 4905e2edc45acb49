"""The road of a unary RPC over HTTP, by the Connect protocol, and of `POST /v1/predict`."""

import asyncio
from collections.abc import Callable
from functools import partial, reduce
from time import perf_counter
from typing import Any, cast

from starlette.types import ASGIApp, Receive, Scope, Send

from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted
from conceptserve_server._call import Call
from conceptserve_server._grpc import SERVICE, Route, parse, unary_routes
from conceptserve_server._queues import ENVELOPE_BYTES, LimitError
from conceptserve_server._service import Service
from ._errors import HttpError, send_error, send_reply, unsupported_type
from ._forms import Part, form_boundary, read_form
from ._peer import HttpPeer
from ._replies import JsonWriter
from ._requests import add_part, read_json, read_query, require_bare_text

FILE_PATH = "/v1/predict"
_JSON, _PROTO, _FORM = "application/json", "application/proto", "multipart/form-data"
# Larger JSON is read or written on a thread, since protobuf does that in Python. So is a form.
_INLINE_BYTES, _INLINE_REPLY_BYTES = 128 << 10, 32 << 10


def call_routes(service: Service) -> dict[str, ASGIApp]:
    """Returns what answers each call, by its path."""
    routes = unary_routes()
    return {
        FILE_PATH: _FilePredict(service, "Predict", routes["Predict"]),
        **{f"/{SERVICE.full_name}/{rpc}": _Rpc(service, rpc, each) for rpc, each in routes.items()},
    }


class _Rpc:
    """Answers one RPC, whose messages are JSON or binary."""

    def __init__(self, service: Service, rpc: str, route: Route) -> None:
        self._service, self._rpc, self._method = service, rpc, route.method
        self._request_type, self._reply_type = route.types
        self._queue, self._upload = service.calls.entrance(rpc)
        self._json = JsonWriter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        peer = HttpPeer(scope)
        call = Call(self._rpc, peer, peer.connection.name)
        answer = partial(self._answer, scope, receive)
        peer.connection.answering = asyncio.current_task()
        try:
            result = await self._service.calls.run(call, answer, self._queue, None)
        except asyncio.CancelledError:  # The caller has left, which uvicorn would log as a bug.
            return
        finally:
            peer.connection.answering = None
        if isinstance(result, ConceptError):
            await send_error(scope, send, result, call)
        else:
            await send_reply(send, 200, *result)

    async def _answer(self, scope: Scope, receive: Receive, call: Call) -> tuple[bytes, bytes]:
        peer = cast(HttpPeer, call.peer)
        if scope["method"] != "POST":
            raise HttpError("Send this as a POST.", 405, "UNIMPLEMENTED", "METHOD_NOT_ALLOWED")
        if (encoding := peer.header("content-encoding")) not in ("", "identity"):
            message = f"The body may not be compressed, and it is {quoted(encoding)}."
            raise HttpError(message, 501, "UNIMPLEMENTED", "UNSUPPORTED_ENCODING")
        if not (milliseconds := peer.header("connect-timeout-ms")):
            return await self._exchange(scope, receive, call)
        if not (milliseconds.isdecimal() and len(milliseconds) <= 10):
            raise InvalidInputError("Connect-Timeout-Ms is a whole number of up to 10 digits.")
        peer.deadline = perf_counter() + int(milliseconds) / 1000
        try:
            async with asyncio.timeout(int(milliseconds) / 1000):
                return await self._exchange(scope, receive, call)
        except TimeoutError:
            message = f"The call took longer than its {milliseconds} ms."
            raise HttpError(message, 504, "DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED") from None

    async def _exchange(self, scope: Scope, receive: Receive, call: Call) -> tuple[bytes, bytes]:
        """Returns the reply's type and its bytes."""
        kind = call.peer.header("content-type").partition(";")[0].strip().lower()
        read, most_bytes = self._reader(scope, kind)
        # A chunked body has no length, and is counted as it comes.
        self._require_within(int(call.peer.header("content-length") or 0), most_bytes)
        content = await self._upload(call, partial(self._body, receive, most_bytes))
        call.started = perf_counter()
        self._queue.admit(call, 1, len(content))
        if kind in (_JSON, _FORM) and len(content) > _INLINE_BYTES:
            request = await self._service.pools.decoders.run(call, read, content)
        else:
            request = read(content)
        write = (
            self._reply_type.SerializeToString if kind == _PROTO else self._json.prepare(request)
        )
        answering = self._method(self._service, request, reply := self._reply_type(), call)
        del content, request  # Each is a copy of the input, and only one is counted.
        await answering
        if kind == _PROTO:
            return _PROTO.encode(), write(reply)
        if reply.ByteSize() > _INLINE_REPLY_BYTES:
            return _JSON.encode(), await self._service.pools.advisers.run(call, write, reply)
        return _JSON.encode(), write(reply)

    def _reader(self, scope: Scope, kind: str) -> tuple[Callable[[bytes], Any], int]:
        """Returns what makes the request of a body, and the most bytes that the body may have."""
        largest = (settings := self._service.settings).max_request_bytes
        if kind == _JSON:  # In which bytes are base64.
            return partial(
                read_json, self._request_type, settings
            ), largest * 4 // 3 + ENVELOPE_BYTES
        if kind == _PROTO:
            return partial(parse, self._request_type), largest + ENVELOPE_BYTES
        raise unsupported_type(f"Send the header `Content-Type: {_JSON}`, or `{_PROTO}`.")

    async def _body(self, receive: Receive, most_bytes: int) -> bytes:
        parts, size = [], 0
        while (message := await receive())["type"] == "http.request":
            parts.append(message["body"])
            self._require_within(size := size + len(parts[-1]), most_bytes)
            if not message["more_body"]:
                return b"".join(parts)
        raise HttpError("The caller has left.", 499, "CANCELLED", "CANCELLED")

    def _require_within(self, size: int, most_bytes: int) -> None:
        if size > most_bytes:
            limit = self._service.settings.max_request_bytes
            raise LimitError(
                f"The body has over {most_bytes:,} bytes, and this server takes requests of at "
                f"most {limit:,} (its setting `max_request_bytes`).",
                reason="REQUEST_TOO_LARGE",
                metadata={"setting": "max_request_bytes", "limit": str(limit)},
            )


class _FilePredict(_Rpc):
    """Answers a Predict whose body is the input itself, and whose options are in the query."""

    def _reader(self, scope: Scope, kind: str) -> tuple[Callable[[bytes], Any], int]:
        largest, query = self._service.settings.max_request_bytes, scope["query_string"]
        if not kind.startswith("multipart/"):
            return partial(self._read_body, query, kind), largest
        if not (boundary := form_boundary(HttpPeer(scope).header("content-type"))):
            raise unsupported_type(
                "Send the file itself as the body, with curl's --data-binary @FILE; or a "
                f"{_FORM} with its boundary, with curl's -F."
            )
        return partial(self._read_form, query, boundary), largest + ENVELOPE_BYTES

    def _read_body(self, query: bytes, kind: str, content: bytes) -> Any:
        request = read_query(self._request_type, query)
        # A file's type is often left to the client's default, so the model says what it is.
        engine = self._service.models.named(request.model, request.version, "model").engine
        is_picture = engine.captioner and kind not in (_JSON, "text/plain")
        name = "image" if is_picture else engine.input.name
        if kind == _JSON and name != "graph":
            row = add_part(request, Part("row", "", content)).row
            if name == "text" and name in row and isinstance(text := row[name], str):
                del row[name]  # As in a table, whose column `text` stands among the features.
                request.text = text
                if not row:
                    request.ClearField("row")
            return request
        if name == "text":
            require_bare_text(kind, content)
        part = Part("image" if name == "features" else name, "", content)
        return add_part(request, part) if content else request

    def _read_form(self, query: bytes, boundary: bytes, content: bytes) -> Any:
        return reduce(add_part, read_form(boundary, content), read_query(self._request_type, query))
