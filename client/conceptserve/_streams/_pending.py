"""Tracks a stream's open requests, and packs those that are waiting into shared messages."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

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

# The most that protobuf puts before a nested message: its tag and its length.
_FRAMING_BYTES = 6


class Limits(NamedTuple):
    """The most bytes that a server takes in a batch, and in any message, of a stream."""

    #: 0 if it takes no batch.
    batch: int = 0
    #: 0 if it does not say.
    message: int = 0


def stream_limits(metadata: Iterable[tuple[str, Any]] | None) -> Limits:
    """Reads the limits from a stream's headers."""
    headers = dict(tuple(metadata or ()))
    return Limits(*(int(headers.get(f"conceptserve-{name}-bytes", 0)) for name in Limits._fields))


def most_in_a_batch(in_flight: int) -> int:
    """Returns the batch size: half, so the server works while the caller reads the other half."""
    return -(-in_flight // 2)


def packed(
    requests: Sequence[pb.ReviewRequest], limit: int, in_flight: int
) -> Iterator[pb.ReviewRequest]:
    """Packs requests, in order, into messages of at most `limit` bytes unless one is larger."""
    if len(requests) < 2 or not limit:
        yield from requests
        return
    start, size, most = 0, _FRAMING_BYTES, most_in_a_batch(in_flight)
    for index, request in enumerate(requests):
        own = _FRAMING_BYTES + request.ByteSize()
        if index > start and (size + own > limit or index - start >= most):
            yield _as_one(requests[start:index])
            start, size = index, _FRAMING_BYTES
        size += own
    yield _as_one(requests[start:])


def unpacked(reply: pb.ReviewResponse) -> Sequence[pb.ReviewResponse]:
    """Returns the replies that one message holds."""
    return reply.batch.responses or (reply,)


def _as_one(requests: Sequence[pb.ReviewRequest]) -> pb.ReviewRequest:
    if len(requests) == 1:
        return requests[0]
    message = pb.ReviewRequest()
    message.batch.requests.extend(requests)
    return message


class PendingRequests:
    """A stream's open requests. Each gets one result: its reply, its error, or the stream's."""

    def __init__(self, address: str, on_settled: Callable[[], None]) -> None:
        self._address = address
        self._on_settled = on_settled
        self._ids = map(str, itertools.count())
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[Callable[[Any], Any], Any]] = {}
        self._final_error: ConceptServeError | None = None

    def add(self, call: Call[Any], future: Any) -> pb.ReviewRequest:
        """Registers a call, and returns the request to send. Raises if the stream has ended."""
        with self._lock:
            if self._final_error:
                self._on_settled()
                raise self._final_error
            message_id = next(self._ids)
            self._waiting[message_id] = call.read, future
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

    def end(self, cause: Exception | None) -> None:
        """Fails what is open, and whatever is added later, with the first cause that was given."""
        with self._lock:
            self._final_error = self._final_error or self._explained(cause)
        while True:
            try:
                _, (_, future) = self._waiting.popitem()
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
        if not future.done():
            (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
