"""What HTTP knows about a caller."""

from time import perf_counter
from typing import ClassVar

from starlette.types import Scope

from ._connection import Connection


class HttpPeer:
    """The `Peer` of an HTTP request."""

    __slots__ = ("_headers", "connection", "deadline")
    system: ClassVar[str] = "connectrpc"

    def __init__(self, scope: Scope) -> None:
        self._headers: dict[bytes, bytes] = dict(scope["headers"])
        self.connection: Connection = scope["connection"]
        #: By `time.perf_counter`.
        self.deadline = float("inf")

    def header(self, name: str) -> str:
        return self._headers.get(name.encode(), b"").decode("latin-1")

    def certified_name(self) -> str:
        return self.connection.certified_name()

    def has_expired(self) -> bool:
        return perf_counter() > self.deadline - 0.02  # The caller's clock ends first.
