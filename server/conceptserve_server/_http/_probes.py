"""Serves /metrics, and /livez and /readyz for probes that cannot speak gRPC or TLS."""

import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import uvicorn
from prometheus_client import CollectorRegistry, make_asgi_app
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from conceptserve_server._process import Endpoint, port_unavailable

# A connection serves one request, and has this long to do so.
_CONNECTION_S = 30
# Past this many, the oldest is dropped: idle ones must not use up the process's files.
_MOST_CONNECTIONS = 128


@contextmanager
def metrics_endpoint(
    endpoint: Endpoint, registry: CollectorRegistry, is_ready: Callable[[], bool]
) -> Iterator[Endpoint]:
    """Listens from one thread, inside the block. Yields the endpoint with its real port."""
    listener = socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET)
    metrics = make_asgi_app(registry)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        page = metrics
        if (path := scope["path"]) == "/livez" or (path == "/readyz" and is_ready()):
            page = PlainTextResponse("200 OK\n")
        elif path == "/readyz":
            page = PlainTextResponse("503 Service Unavailable\n", 503)
        await page(scope, receive, send)

    options: dict[str, Any] = {"lifespan": "off", "log_config": None, "log_level": "error"}
    closing = [("connection", "close")]
    config = uvicorn.Config(answer, http=_Connection, ws="none", headers=closing, **options)
    server = uvicorn.Server(config)
    with listener:
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(endpoint)
            listener.listen(config.backlog)
        except OSError as error:
            raise port_unavailable(endpoint, "--metrics-port", error) from None
        # In the main thread, uvicorn would take over the signals.
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield endpoint._replace(port=listener.getsockname()[1])
        finally:
            server.should_exit = server.force_exit = True
            thread.join(2)


class _Connection(H11Protocol):
    """A connection with a short life. uvicorn would wait for its request for ever."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline = self.loop.call_later(_CONNECTION_S, transport.abort)
        self._opened = time.monotonic()
        ours = cast("set[_Connection]", self.connections)
        open_now = [each for each in ours if not each.transport.is_closing()]
        if len(open_now) > _MOST_CONNECTIONS:
            min(open_now, key=lambda each: each._opened).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)
