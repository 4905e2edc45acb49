"""One worker's HTTP server: its routes, from binding its port to draining it."""

import asyncio
import ssl
from functools import partial

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.server import ServerState

from conceptserve_server._access import Certificates, WatchedFiles
from conceptserve_server._process import Endpoint, port_unavailable
from conceptserve_server._service import Service
from ._browsers import BrowserGuard
from ._calls import call_routes
from ._connection import IDLE_S, Connection
from ._desk import desk_routes
from ._errors import HttpError, send_error
from ._openapi import openapi_json


def _pages() -> list[BaseRoute]:
    """What is served beside the calls, with no key."""
    return [Route("/openapi.json", _describe), *desk_routes()]


def _describe(request: Request) -> Response:
    return Response(openapi_json(), media_type="application/json")


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    message = "There is no such route. /openapi.json lists them."
    await send_error(scope, send, HttpError(message, 404, "UNIMPLEMENTED", "ROUTE_NOT_FOUND"))


def _application(service: Service, host: str) -> ASGIApp:
    calls, pages = call_routes(service), Router(_pages(), default=_not_found)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await calls.get(scope["path"], pages)(scope, receive, send)

    return BrowserGuard(route, service.settings, host)


class HttpServer:
    """Serves on the worker's own event loop, if the settings give it a port."""

    def __init__(self, service: Service) -> None:
        self._service, self._state = service, ServerState()
        self._listener: asyncio.Server | None = None

    async def start(self, host: str, tls: WatchedFiles[Certificates] | None) -> Endpoint | None:
        """Starts to listen. Returns the endpoint with its real port."""
        settings = self._service.settings
        if settings.http_port is None:
            return None
        config = uvicorn.Config(
            _application(self._service, host),
            interface="asgi3",
            http=Connection,
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=IDLE_S,
            access_log=False,
            log_config=None,
            log_level="error",
        )
        endpoint = Endpoint(host, settings.http_port)
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                partial(Connection, config, self._state, {}),
                *endpoint,
                backlog=config.backlog,
                reuse_port=settings.workers > 1,
                ssl=_reloading(tls) if tls else None,
            )
        except OSError as error:
            raise port_unavailable(endpoint, "--http-port", error) from None
        return endpoint._replace(port=self._listener.sockets[0].getsockname()[1])

    async def drain(self) -> None:
        """Refuses new calls, and gives those in flight `drain_seconds` to finish."""
        if self._listener is None:
            return
        self._listener.close()
        connections = self._state.connections
        for connection in list(connections):
            connection.shutdown()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._service.settings.drain_seconds
        while connections and loop.time() < deadline:
            await asyncio.sleep(0.02)
        for connection in list(connections):
            connection.transport.abort()


def _reloading(tls: WatchedFiles[Certificates]) -> ssl.SSLContext:
    """Gives each new connection the latest certificates. Open connections carry on."""

    def take_latest(connection: ssl.SSLObject, *_: object) -> None:
        connection.context = tls.value.context

    first = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    first.verify_mode = tls.value.context.verify_mode
    # A resumed session would outlast the authority that vouched for its caller.
    first.options |= ssl.OP_NO_TICKET
    first.num_tickets = 0
    first.sni_callback = take_latest  # Called with no name, too.
    return first
