"""The command's HTTP server. It answers only its own desk, not the other sites in a browser."""

import asyncio
import ipaddress
import json
import socket
import threading
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, Self
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from uvicorn.protocols.http.h11_impl import H11Protocol

from conceptserve_runtime._common import PreconditionError
from conceptserve_server._http import PAGE_HEADERS, desk_routes
from ._first_api import METHODS, FirstApi
from ._relay import RPCS, SERVICE, Json, Relay, error_content

# Closed, or the body of a refused request would be read to its end.
_HEADERS = PAGE_HEADERS | {"Connection": "close"}
# Room for a file of 96 MiB, in base64.
_MAX_BODY_BYTES = 128 << 20
_IDLE_SECONDS = 60


class PageServer:
    """Listens once it is made, and answers from a thread of its own inside a `with` block."""

    def __init__(self, host: str, port: int, relay: Relay) -> None:
        self._host = host.strip("[]").lower()
        listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((self._host, port))
            listener.listen()
        except OSError as error:
            listener.close()
            raise PreconditionError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port.",
                reason="PORT_UNAVAILABLE",
            ) from None
        bound, port = self.server_address = listener.getsockname()[:2]
        self.on_loopback = ipaddress.ip_address(bound).is_loopback
        self.url = f"http://[{bound}]:{port}/" if ":" in bound else f"http://{bound}:{port}/"

        app = Starlette(routes=desk_routes(), exception_handlers={404: _not_found, 405: _not_found})
        app.router.redirect_slashes = False
        app.add_middleware(BaseHTTPMiddleware, dispatch=self._admit)
        for rpc in RPCS:
            app.add_route(f"/{SERVICE}/{rpc}", partial(_call, relay.answer, rpc), ["POST"])
        first = FirstApi(relay, relay.model)
        for name in METHODS:
            app.add_route(f"/api/{name}", partial(_call, first.answer, name), ["POST"])
        self._server = uvicorn.Server(
            uvicorn.Config(app, http=_Connection, ws="none", log_config=None, log_level="error")
        )
        # In the main thread, uvicorn would take over the command's signals.
        self.thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.should_exit = True
        self.thread.join(1)  # A slow request does not hold up the exit.

    async def _admit(self, request: Request, respond: RequestResponseEndpoint) -> Response:
        if request.method not in ("GET", "POST"):
            return _refusal(HTTPStatus.NOT_IMPLEMENTED, "Send GET or POST.")
        host = request.headers.get("Host", "")
        own_origin = f"http://{host}"
        if self._is_own_name(host) and request.headers.get("Origin", own_origin) == own_origin:
            return await respond(request)
        return _refusal(HTTPStatus.FORBIDDEN, "This server answers only its own page.")

    def _is_own_name(self, authority: str) -> bool:
        """Whether a Host header means this server. Another site can point its own name at us."""
        try:
            name = urlsplit(f"//{authority}").hostname or ""
            if name in ("localhost", self._host):
                return True
            return ipaddress.ip_address(name).is_loopback or not self.on_loopback
        except ValueError:
            return False


class _Connection(H11Protocol):
    """Drops a peer that falls silent. uvicorn would wait for the rest of a request for ever."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._idle: asyncio.TimerHandle = self.loop.call_later(_IDLE_SECONDS, transport.abort)

    def data_received(self, data: bytes) -> None:
        self._idle.cancel()
        self._idle = self.loop.call_later(_IDLE_SECONDS, self.transport.abort)
        super().data_received(data)


async def _call(
    answer: Callable[[str, bytes], tuple[HTTPStatus, Json]], name: str, request: Request
) -> Response:
    headers = request.headers
    if headers.get("Content-Type", "").partition(";")[0].strip().lower() != "application/json":
        # No other site's form can send this type, and its scripts would have to ask first.
        return _refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json.")
    # A chunked body is not bound by the length that it states.
    length = "" if "Transfer-Encoding" in headers else headers.get("Content-Length", "")
    if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
        limit = f"Send a Content-Length of at most {_MAX_BODY_BYTES >> 20} MiB."
        return _refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
    try:
        return _json(*await run_in_threadpool(answer, name, await request.body()))
    except ClientDisconnect:
        return _refusal(HTTPStatus.BAD_REQUEST, "The request was cut off.")


def _not_found(request: Request, error: Exception) -> Response:
    missing = "page" if request.method == "GET" else "method"
    return _refusal(HTTPStatus.NOT_FOUND, f"There is no such {missing}.")


def _refusal(status: HTTPStatus, message: str) -> Response:
    return _json(status, error_content(message, status.name) | {"reason": status.name})


def _json(status: HTTPStatus, content: Json) -> Response:
    return Response(json.dumps(content), status, _HEADERS, "application/json; charset=utf-8")
