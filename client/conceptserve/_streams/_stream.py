"""The blocking and the asyncio stream, on which a correction costs less than a call."""

import asyncio
import itertools
import queue
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self, Unpack

import grpc

from conceptserve._calls import (
    Call,
    CallBuilder,
    Features,
    Image,
    Options,
    Previous,
    Result,
    Values,
    read_item,
)
from conceptserve._results import (
    ConceptServeError,
    Prediction,
    malformed_reply,
    read_error,
    read_failure,
    request_too_large,
)
from conceptserve.v1 import concept_service_pb2 as pb

# The most that protobuf puts before a nested message: its tag and its length.
_FRAMING_BYTES = 6
# A sender that is this far ahead of the replies waits, so that its requests do not pile up here.
_IN_FLIGHT = 128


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
    return requests[0] if len(requests) == 1 else pb.ReviewRequest(batch={"requests": requests})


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


class ReviewStream:
    """Many predictions and corrections over one gRPC stream, from `Client.stream()`.

    Threads can share it. A message that fails, fails alone. Nothing is retried: if the stream
    breaks, every future that is still open gets the error, and states stay valid for a new stream.
    A method raises `ConceptServeError` itself only if its request cannot be sent.
    """

    def __init__(self, method: Any, builder: CallBuilder, address: str, timeout: float) -> None:
        self._builder = builder
        self._timeout = timeout
        self._slots = threading.Semaphore(_IN_FLIGHT)
        self._pending = PendingRequests(address, self._slots.release)
        self._outbox: queue.SimpleQueue[pb.ReviewRequest | None] = queue.SimpleQueue()
        self._limits = Limits()
        self._headers_read = threading.Event()
        self._call = method(self._messages())
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Features | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        **options: Unpack[Options],
    ) -> Future[Prediction]:
        """Sends the arguments of `Client.predict`, and returns a future of the prediction."""
        return self._send(
            self._builder.predict(image, frame, features, model, corrections, options)
        )

    def intervene(
        self, previous: Previous, corrections: Values, **options: Unpack[Options]
    ) -> Future[Prediction]:
        """Sends the arguments of `Client.intervene`, and returns a future of the prediction."""
        return self._send(self._builder.intervene(previous, corrections, options))

    def close(self) -> None:
        """Ends the stream, waiting up to the client's timeout for replies that are still due."""
        self._outbox.put(None)
        self._reader.join(self._timeout)
        if self._reader.is_alive():
            self._pending.end(_timed_out(self._timeout))
        self._call.cancel()
        self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind:
            self._call.cancel()
        self.close()

    def _send(self, call: Call[Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # A message cannot be called back.
        if not self._slots.acquire(timeout=self._timeout):
            raise _timed_out(self._timeout)
        self._outbox.put(self._pending.add(call, future))
        return future

    def _messages(self) -> Iterator[pb.ReviewRequest]:
        self._headers_read.wait()
        is_open = True
        while is_open:
            due, is_open = _drain(self._outbox.get(), self._outbox)
            yield from self._pending.messages(due, self._limits)

    def _read(self) -> None:
        failure = None
        try:
            try:
                self._limits = stream_limits(self._call.initial_metadata())
            finally:
                self._headers_read.set()
            for reply in self._call:
                self._pending.settle(reply)
        except Exception as error:
            failure = error
        finally:
            self._pending.end(failure)
            self._call.cancel()


class AsyncReviewStream:
    """`ReviewStream` for asyncio, from `AsyncClient.stream()`. Many tasks can share it."""

    def __init__(self, method: Any, builder: CallBuilder, address: str, timeout: float) -> None:
        self._builder = builder
        self._timeout = timeout
        self._slots = asyncio.Semaphore(_IN_FLIGHT)
        self._pending = PendingRequests(address, self._slots.release)
        self._outbox: asyncio.Queue[pb.ReviewRequest | None] = asyncio.Queue()
        self._call = method(self._messages())
        self._reader = asyncio.create_task(self._read())

    async def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Features | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Predicts, with the arguments, result and errors of `Client.predict`."""
        arguments = (image, frame, features, model, corrections, options)
        return await self._send(await self._builder.predict_async(*arguments))

    async def intervene(
        self, previous: Previous, corrections: Values, **options: Unpack[Options]
    ) -> Prediction:
        """Answers again, with the arguments, result and errors of `Client.intervene`."""
        return await self._send(self._builder.intervene(previous, corrections, options))

    async def close(self) -> None:
        """Ends the stream, waiting up to the client's timeout for replies that are still due."""
        self._outbox.put_nowait(None)
        try:
            await asyncio.wait([self._reader], timeout=self._timeout)
            if not self._reader.done():
                self._pending.end(_timed_out(self._timeout))
        finally:
            self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if kind:
            self._call.cancel()
        await self.close()

    async def _send(self, call: Call[Result]) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(self._timeout):
                await self._slots.acquire()
                self._outbox.put_nowait(self._pending.add(call, future))
                return await future
        except TimeoutError:
            raise _timed_out(self._timeout) from None

    async def _messages(self) -> AsyncIterator[pb.ReviewRequest]:
        headers = await self._call.initial_metadata()
        # grpc.aio hides the status of a refused stream behind the failure of a write to it.
        if "conceptserve-stream" not in headers:
            await self._call.code()
        limits, is_open = stream_limits(headers), True
        while is_open:
            due, is_open = _drain(await self._outbox.get(), self._outbox)
            for message in self._pending.messages(due, limits):
                yield message

    async def _read(self) -> None:
        failure = None
        try:
            async for reply in self._call:
                self._pending.settle(reply)
        except Exception as error:
            failure = error
        finally:
            self._pending.end(failure)
            self._call.cancel()


def _drain(first: pb.ReviewRequest | None, outbox: Any) -> tuple[list[pb.ReviewRequest], bool]:
    """Returns `first` and what waits behind it, and whether more may come: None is the end."""
    due, request = [], first
    while request is not None:
        due.append(request)
        if outbox.empty():
            return due, True
        request = outbox.get_nowait()
    return due, False


def _timed_out(timeout: float) -> ConceptServeError:
    code = grpc.StatusCode.DEADLINE_EXCEEDED
    message = f"The server did not answer within {timeout:g} s."
    return ConceptServeError(message, code=code, reason=code.name)
