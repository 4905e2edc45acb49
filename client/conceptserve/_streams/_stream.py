"""The blocking and the asyncio stream, on which a correction costs less than a call."""

import asyncio
import queue
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from typing import Any, Self, Unpack

from conceptserve._calls import (
    Call,
    CallBuilder,
    Features,
    Graph,
    Image,
    Input,
    Options,
    Previous,
    Result,
    Signal,
    Values,
)
from conceptserve._results import ConceptServeError, Prediction
from conceptserve.v1 import concept_service_pb2 as pb
from ._batches import Limits, stream_limits
from ._pending import PendingRequests, timed_out

# A sender that is this far ahead of the replies waits, so that its requests do not pile up here.
_IN_FLIGHT = 128
# Futures that are due within this many seconds of each other expire together.
_TIMER_STEP_S = 0.01


class ReviewStream:
    """Many predictions and corrections over one gRPC stream, from `Client.stream()`.

    Threads can share it. A message that fails, fails alone. Nothing is retried: if the stream
    breaks, every future that is still open gets the error, and states stay valid for a new stream.
    A future fails if the client's timeout passes with no reply, or if its input is too large.
    A method raises `ConceptServeError` itself only if its request cannot be sent for another cause.
    """

    def __init__(self, method: Any, builder: CallBuilder, address: str, timeout: float) -> None:
        self._builder = builder
        self._timeout = timeout
        self._slots = threading.Semaphore(_IN_FLIGHT)
        self._pending = PendingRequests(address, self._slots.release)
        self._outbox: queue.SimpleQueue[pb.ReviewRequest | None] = queue.SimpleQueue()
        self._limits = Limits()
        self._headers_read = threading.Event()
        self._ended = threading.Event()
        self._call = method(self._messages())
        self._reader = threading.Thread(target=self._read, name="conceptserve-reader", daemon=True)
        self._reader.start()
        threading.Thread(target=self._expire, name="conceptserve-timer", daemon=True).start()

    def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Features | None = None,
        text: str | None = None,
        signal: Signal | None = None,
        graph: Graph | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        **options: Unpack[Options],
    ) -> Future[Prediction]:
        """Sends the arguments of `Client.predict`, and returns a future of the prediction."""
        given = Input(image, frame, features, text, signal, graph)
        try:
            call = self._builder.predict(given, model, corrections, options)
        except ConceptServeError as error:
            if error.reason != "REQUEST_TOO_LARGE":
                raise
            # As when the server refuses it. Raised in a `with`, it would end the stream.
            refused: Future[Prediction] = Future()
            refused.set_exception(error)
            return refused
        return self._send(call)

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
            self._pending.end(timed_out(self._timeout))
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
            raise timed_out(self._timeout)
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
            self._ended.set()
            self._pending.end(failure)
            self._call.cancel()

    def _expire(self) -> None:
        """Sleeps until the oldest future is due. A new one is due later, so none has to wake it."""
        pause = 0.0
        while not self._ended.wait(min(max(pause, _TIMER_STEP_S), threading.TIMEOUT_MAX)):
            pause = self._pending.expire(self._timeout)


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
        text: str | None = None,
        signal: Signal | None = None,
        graph: Graph | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Predicts, with the arguments, result and errors of `Client.predict`."""
        arguments = Input(image, frame, features, text, signal, graph), model, corrections, options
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
                self._pending.end(timed_out(self._timeout))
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
            raise timed_out(self._timeout) from None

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
