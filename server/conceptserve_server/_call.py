"""One call as every step of its road sees it, whichever protocol it came by."""

import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from conceptserve_runtime._common import ConceptError

_FIT_ID = re.compile(r"[\w.:/+=-]{1,128}", re.ASCII)


class Peer(Protocol):
    """What a protocol knows about the other end of a call."""

    #: The protocol, as OpenTelemetry names it.
    system: ClassVar[str]

    def header(self, name: str) -> str:
        """Returns one of the call's headers, or nothing."""

    def certified_name(self) -> str:
        """Returns the name in the client certificate, which TLS has already checked."""

    def has_expired(self) -> bool:
        """Whether the caller's deadline has passed."""


@dataclass(slots=True, eq=False)
class Call:
    """A request, a stream, or one item of a batch or a stream, while it is being answered."""

    rpc: str
    peer: Peer
    #: The other end of its connection, as "ipv4:127.0.0.1:50312" or "ipv6:[::1]:50312".
    connection: str = ""
    #: The name of its API key or certificate; empty on a server that asks for neither.
    caller: str = ""
    #: The batch or the stream that it is an item of.
    parent: "Call | None" = None
    #: A stream's requests are counted one by one, and the stream itself only if it fails.
    is_stream: bool = False
    #: Empty until the call reaches a model.
    model: str = ""
    #: The room that it holds in a queue.
    requests: int = 0
    size: int = 0
    #: Whose turn it takes in a queue: its caller's for this RPC. Set once it is authenticated.
    owner: tuple[str, str] = ("", "")
    #: The threads that are at work for it. They go on if it is cancelled, and so it keeps its room.
    threads: int = 0
    when_idle: Callable[[], None] | None = None
    #: When its request had arrived in full, by `time.perf_counter`.
    started: float = 0
    #: For the audit log: when it came, in microseconds since 1970. No two calls share a value.
    received: int = 0
    #: Its key's role; empty if it has none, and None if the server has no keys.
    role: str | None = None
    _id: str = ""

    @property
    def request_id(self) -> str:
        """The caller's `x-request-id`, or a new id. Made only for a call that needs it."""
        if self.parent:
            return self.parent.request_id
        if not self._id:
            given = self.peer.header("x-request-id")
            self._id = given if _FIT_ID.fullmatch(given) else secrets.token_hex(16)
        return self._id

    def item(self, kind: str) -> "Call":
        """Makes the call for one of this batch's or stream's items."""
        return Call(f"{self.rpc}.{kind}", self.peer, self.connection, self.caller, self)


class RetryableError(ConceptError):
    """A refusal that says when to try again: the same request may succeed after `retry_delay`."""

    def __init__(self, message: str, code: str, retry_delay: float, **details: Any) -> None:
        super().__init__(message, **details)
        self.code = code
        self.retry_delay = retry_delay


def without_frames(error: ConceptError) -> ConceptError:
    """Drops the error's traceback and causes, which would keep its request in a reference cycle."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return error
