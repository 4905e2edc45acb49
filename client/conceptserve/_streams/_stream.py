"""Many reviews over one Review stream: cheaper for each correction than a call of its own."""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from typing import Any, Self, Unpack

import grpc

from conceptserve._calls import (
    Exchange,
    Exchanges,
    Features,
    Image,
    Options,
    Previous,
    Result,
    Values,
)
from conceptserve._results import ConceptServeError, Prediction
from conceptserve.v1 import concept_service_pb2 as pb
from ._batches import Limits, stream_limits
from ._pending import Pending

# A sender that is this far ahead of the replies waits, so that its requests do not pile up here.
_IN_FLIGHT = 128


class ReviewStream:
    """From `Client.stream()`. Its methods return futures at once; threads can share it.

    A message that fails, fails alone. Nothing is retried: if the stream breaks, every future
    that is still open gets the error, and states stay valid for a new stream.
    """

    def __init__(self, method: Any, exchanges: Exchanges, address: str, timeout: float) -> None:
        self._exchanges = exchanges
        self._timeout = timeout
        self._room = threading.Semaphore(_IN_FLIGHT)
        self._pending = Pending(address, self._room.release)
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
        """As `Client.predict`."""
        return self._send(
            self._exchanges.predict(image, frame, features, model, corrections, options)
        )

    def intervene(
        self, previous: Previous, corrections: Values, **options: Unpack[Options]
    ) -> Future[Prediction]:
        """As `Client.intervene`."""
        return self._send(self._exchanges.intervene(previous, corrections, options))

    def close(self) -> None:
        """Waits, for as long as the client's timeout, for the replies that are still due."""
        self._outbox.put(None)
        self._reader.join(self._timeout)
        if self._reader.is_alive():
            self._pending.end(_too_slow(self._timeout))
        self._call.cancel()
        self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        if kind:
            self._call.cancel()
        self.close()

    def _send(self, exchange: Exchange[Result]) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # A message cannot be called back.
        if not self._room.acquire(timeout=self._timeout):
            raise _too_slow(self._timeout)
        self._outbox.put(self._pending.add(exchange, future))
        return future

    def _messages(self) -> Iterator[pb.ReviewRequest]:
        self._headers_read.wait()
        is_open = True
        while is_open:
            due, is_open = _due(self._outbox.get(), self._outbox)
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
    """From `AsyncClient.stream()`. As `ReviewStream`; await its methods from many tasks."""

    def __init__(self, method: Any, exchanges: Exchanges, address: str, timeout: float) -> None:
        self._exchanges = exchanges
        self._timeout = timeout
        self._room = asyncio.Semaphore(_IN_FLIGHT)
        self._pending = Pending(address, self._room.release)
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
        """As `AsyncClient.predict`."""
        arguments = (image, frame, features, model, corrections, options)
        return await self._send(await predict_exchange(self._exchanges, *arguments))

    async def intervene(
        self, previous: Previous, corrections: Values, **options: Unpack[Options]
    ) -> Prediction:
        """As `AsyncClient.intervene`."""
        return await self._send(self._exchanges.intervene(previous, corrections, options))

    async def close(self) -> None:
        """Waits, for as long as the client's timeout, for the replies that are still due."""
        self._outbox.put_nowait(None)
        try:
            await asyncio.wait([self._reader], timeout=self._timeout)
            if not self._reader.done():
                self._pending.end(_too_slow(self._timeout))
        finally:
            self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if kind:
            self._call.cancel()
        await self.close()

    async def _send(self, exchange: Exchange[Result]) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(self._timeout):
                await self._room.acquire()
                self._outbox.put_nowait(self._pending.add(exchange, future))
                return await future
        except TimeoutError:
            raise _too_slow(self._timeout) from None

    async def _messages(self) -> AsyncIterator[pb.ReviewRequest]:
        headers = await self._call.initial_metadata()
        # grpc.aio hides the status of a refused stream behind the failure of a write to it.
        if "conceptserve-stream" not in headers:
            await self._call.code()
        limits, is_open = stream_limits(headers), True
        while is_open:
            due, is_open = _due(await self._outbox.get(), self._outbox)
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


async def predict_exchange(exchanges: Exchanges, image: Any, *rest: Any) -> Exchange[Prediction]:
    """`Exchanges.predict`, such that a slow disk does not stall the caller's loop."""
    if isinstance(image, str | os.PathLike):
        return await asyncio.to_thread(exchanges.predict, image, *rest)
    return exchanges.predict(image, *rest)


def _due(first: pb.ReviewRequest | None, outbox: Any) -> tuple[list[pb.ReviewRequest], bool]:
    """`first` and whatever waits behind it, and whether more may come: None ends the outbox."""
    due, request = [], first
    while request is not None:
        due.append(request)
        if outbox.empty():
            return due, True
        request = outbox.get_nowait()
    return due, False


def _too_slow(timeout: float) -> ConceptServeError:
    code = grpc.StatusCode.DEADLINE_EXCEEDED
    message = f"The server did not answer within {timeout:g} s."
    return ConceptServeError(message, code=code, reason=code.name)
