"""One HTTP connection, with the limits that uvicorn leaves to a proxy."""

import asyncio
import os
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from conceptserve_server._process import Endpoint

#: How long a connection may go without a request's headers. Longer than a proxy keeps one idle.
IDLE_S = 75
_MOST_HEADER_BYTES = 64 << 10
_MOST_PIPELINED = 64
# Past this many, the one that has been idle longest is dropped: they use up the process's files.
_MOST_CONNECTIONS = min(os.sysconf("SC_OPEN_MAX") * 3 // 4, 8192) if os.name == "posix" else 384
# Java's client offers HTTP/2 so, and the parser would then pass over the request's body.
_UPGRADE = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    """Puts itself in each request's scope, as "connection"."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        host, port = self.client or ("", 0)
        #: As gRPC names a peer, so that a slow upload is measured in the same way.
        self.name = f"http:{Endpoint(host, port)}"
        #: The call to cancel if the caller leaves.
        self.answering: asyncio.Task[Any] | None = None
        self._header_bytes, self._in_body = 0, False
        self._idle_since: float | None = self.loop.time()
        self._timer: asyncio.TimerHandle = self.loop.call_later(IDLE_S, self._drop_if_idle)
        if len(self.connections) > _MOST_CONNECTIONS:
            ours: list[Any] = list(self.connections)
            idle = [each for each in ours if each._idle_since and not each.transport.is_closing()]
            min(idle, key=lambda each: each._idle_since).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)
        if self.answering:
            self.answering.cancel()

    def data_received(self, data: bytes) -> None:
        if not self._in_body:
            end = data.find(b"\r\n\r\n") + 2
            data = _UPGRADE.sub(b"", data[:end]) + data[end:] if b"h2c" in data[:end] else data
        self._header_bytes += len(data)  # Until the parser finds their end, or a part of a body.
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES:
            self.send_400_response(f"The headers have over {_MOST_HEADER_BYTES} bytes.")
        elif len(self.pipeline) > _MOST_PIPELINED:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._header_bytes, self._in_body, self._idle_since = 0, True, None
        self.scope["connection"] = self  # type: ignore[typeddict-unknown-key]
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_body = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        # The rest of a refused body is read and dropped for as long as a connection may be idle.
        self._idle_since = None if self.pipeline else self.loop.time()
        super().on_response_complete()

    def certified_name(self) -> str:
        """Returns the name in the client certificate, as gRPC would."""
        certificate = self.transport.get_extra_info("peercert")
        subject = dict(pair for part in certificate["subject"] for pair in part)
        names = [name for _, name in certificate.get("subjectAltName", ()) if isinstance(name, str)]
        whole = ",".join(map("=".join, subject.items()))
        return names[0] if names else str(subject.get("commonName", whole))

    def _drop_if_idle(self) -> None:
        idle = self.loop.time() - self._idle_since if self._idle_since else 0
        if idle >= IDLE_S:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(max(IDLE_S - idle, 1), self._drop_if_idle)
