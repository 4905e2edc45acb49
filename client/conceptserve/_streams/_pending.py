"""A stream's open requests. Each gets one result: its reply, its error, or the stream's."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grpc

from conceptserve._calls import Exchange, read_item
from conceptserve._results import (
    ConceptServeError,
    malformed_reply,
    read_error,
    read_failure,
    request_too_large,
)
from conceptserve.v1 import concept_service_pb2 as pb
from ._batches import Limits, packed, unpacked


class Pending:
    """The requests that await a reply, and the error that ended the stream, once one has."""

    def __init__(self, address: str, on_settled: Callable[[], None]) -> None:
        self._address = address
        self._on_settled = on_settled
        self._ids = map(str, itertools.count())
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[Callable[[Any], Any], Any]] = {}
        self._ending: ConceptServeError | None = None

    def add(self, exchange: Exchange[Any], future: Any) -> pb.ReviewRequest:
        """The request to send. Raises if the stream has ended."""
        with self._lock:
            if self._ending:
                self._on_settled()
                raise self._ending
            message_id = next(self._ids)
            self._waiting[message_id] = exchange.read, future
        return pb.ReviewRequest(id=message_id, **{exchange.rpc.lower(): exchange.request})

    def messages(
        self, requests: Sequence[pb.ReviewRequest], limits: Limits
    ) -> Iterator[pb.ReviewRequest]:
        """The messages to send. One for which gRPC would end the stream fails here, alone."""
        for message in packed(requests, limits.batch, len(self._waiting)):
            if not limits.message or (size := message.ByteSize()) <= limits.message:
                yield message
            elif waiting := self._waiting.pop(message.id, None):
                self._resolve(waiting[1], request_too_large(size))

    def settle(self, message: pb.ReviewResponse) -> None:
        """Raises for a reply to no open request, since some request may then never get its own."""
        strays = []
        for reply in unpacked(message):
            if waiting := self._waiting.pop(reply.id, None):
                self._resolve(waiting[1], read_item(reply, waiting[0]))
            else:
                strays.append(reply)
        if strays and strays[0].HasField("error"):
            raise read_error(strays[0].error)
        if strays:
            raise malformed_reply(f"no open request has the id {strays[0].id!r:.80}")

    def end(self, cause: Exception | None) -> None:
        """Fails what is open, and whatever is added later, with the first cause that was given."""
        with self._lock:
            self._ending = self._ending or self._explained(cause)
        while True:
            try:
                _, (_, future) = self._waiting.popitem()
            except KeyError:  # Tested so, because other threads take from it too.
                return
            self._resolve(future, self._ending)

    def _explained(self, cause: Exception | None) -> ConceptServeError:
        if cause is None:
            code = grpc.StatusCode.CANCELLED
            return ConceptServeError("The stream is closed.", code=code, reason="STREAM_CLOSED")
        if isinstance(cause, grpc.RpcError):
            return read_failure(cause, self._address, 0)
        return cause if isinstance(cause, ConceptServeError) else malformed_reply(repr(cause))

    def _resolve(self, future: Any, result: object) -> None:
        self._on_settled()
        if not future.done():
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
