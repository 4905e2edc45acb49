"""Matches a stream's replies, errors and timeouts to the futures that wait for them."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import InvalidStateError
from typing import Any

import grpc

from conceptserve._calls import Call, read_item
from conceptserve._results import (
    ConceptServeError,
    malformed_reply,
    read_error,
    read_failure,
    request_too_large,
)
from conceptserve.v1 import concept_service_pb2 as pb
from ._batches import Limits, packed, unpacked


class PendingRequests:
    """A stream's open requests. Each gets one result: its reply, its error, or the stream's."""

    def __init__(self, address: str, on_settled: Callable[[], None]) -> None:
        self._address = address
        self._on_settled = on_settled
        self._ids = map(str, itertools.count())
        self._lock = threading.Lock()
        #: By id: the reader of the reply, the future, and when the request was added.
        self._waiting: dict[str, tuple[Callable[[Any], Any], Any, float]] = {}
        self._final_error: ConceptServeError | None = None

    def add(self, call: Call[Any], future: Any) -> pb.ReviewRequest:
        """Registers a call, and returns the request to send. Raises if the stream has ended."""
        with self._lock:
            if self._final_error:
                self._on_settled()
                raise self._final_error
            message_id = next(self._ids)
            self._waiting[message_id] = call.read, future, time.monotonic()
        return pb.ReviewRequest(id=message_id, **{call.rpc.lower(): call.request})

    def messages(
        self, requests: Sequence[pb.ReviewRequest], limits: Limits
    ) -> Iterator[pb.ReviewRequest]:
        """Yields the messages to send. One for which gRPC would end the stream fails here."""
        for message in packed(requests, limits.batch, len(self._waiting)):
            if not limits.message or (size := message.ByteSize()) <= limits.message:
                yield message
            elif waiting := self._waiting.pop(message.id, None):
                self._resolve(waiting[1], request_too_large(size))

    def settle(self, message: pb.ReviewResponse) -> None:
        """Resolves the requests that a message answers.

        Raises for a reply to no open request, since some request may then never get its own.
        """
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

    def expire(self, timeout: float) -> float:
        """Fails the futures that have waited this long. Returns the seconds until another can.

        Their requests stay open, so that a late reply is no stray and the server's load is bounded.
        """
        next_due = time.monotonic() + timeout
        for _, future, added in self._waiting.copy().values():
            if added + timeout > time.monotonic():
                next_due = min(next_due, added + timeout)
            elif not future.done():
                _complete(future, timed_out(timeout))
        return next_due - time.monotonic()

    def end(self, cause: Exception | None) -> None:
        """Fails what is open, and whatever is added later, with the first cause that was given."""
        with self._lock:
            self._final_error = self._final_error or self._explained(cause)
        while True:
            try:
                _, (_, future, _) = self._waiting.popitem()
            except KeyError:  # Tested so, because other threads take from it too.
                return
            self._resolve(future, self._final_error)

    def _explained(self, cause: Exception | None) -> ConceptServeError:
        if cause is None:
            code = grpc.StatusCode.CANCELLED
            return ConceptServeError("The stream is closed.", code=code, reason="STREAM_CLOSED")
        if isinstance(cause, grpc.RpcError):
            return read_failure(cause, self._address, 0)
        return cause if isinstance(cause, ConceptServeError) else malformed_reply(repr(cause))

    def _resolve(self, future: Any, result: object) -> None:
        self._on_settled()
        _complete(future, result)


def timed_out(timeout: float) -> ConceptServeError:
    """Makes the error for a request whose time is up."""
    code = grpc.StatusCode.DEADLINE_EXCEEDED
    message = f"The server did not answer within {timeout:g} s."
    return ConceptServeError(message, code=code, reason=code.name)


def _complete(future: Any, result: object) -> None:
    if future.done():
        return
    try:
        (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
    except InvalidStateError:  # Its reply and its timeout come from different threads.
        return
