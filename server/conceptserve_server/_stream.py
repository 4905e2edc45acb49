"""The Review stream: works on many requests at once, and answers each when it is ready."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, NoReturn

import grpc
from google.protobuf.message import Message

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import ConceptError
from conceptserve_server._admission import Gate
from conceptserve_server._call import Call
from conceptserve_server._calls import Calls, explained
from conceptserve_server._limits import largest_message
from conceptserve_server._process import Settings
from conceptserve_server._service import ConceptService
from conceptserve_server._statuses import RetryableError, abort, error_message
from conceptserve_server._stream_flow import (
    BATCH_BYTES,
    CallerGoneError,
    Outbox,
    Window,
    with_caller,
)
from conceptserve_server._stream_messages import Refused, Requests, refuse_unanswerable, unpack


class ReviewStreams:
    """Stops reading a stream while it is full, so gRPC's flow control holds the caller back."""

    def __init__(self, service: ConceptService, calls: Calls, settings: Settings) -> None:
        self._service = service
        self._calls = calls
        self._settings = settings
        self._open = Gate(settings.max_queued_other_requests, settings.max_queued_bytes)
        self._readers: set[asyncio.Task[None]] = set()
        self._draining = False

    def drain(self) -> None:
        """Ends each stream once the requests that were started are answered."""
        self._draining = True
        for reader in self._readers:
            reader.cancel()

    async def handle(self, messages: AsyncIterator[bytes], context: Any) -> None:
        """One stream, from its start to its end."""
        stream = Call("Review", context)
        await self._calls.require_caller(stream)
        try:
            self._open.admit(stream, 1, 0)
            await context.send_initial_metadata(
                (
                    ("conceptserve-stream", "open"),
                    ("conceptserve-batch-bytes", str(_batch_bytes(self._settings))),
                    ("conceptserve-message-bytes", str(largest_message(self._settings))),
                )
            )
            if self._draining or not await self._answer_all(messages, stream):
                message = "The server is shutting down. Open a new stream."
                raise RetryableError(message, "UNAVAILABLE", 0.1, reason="SERVER_DRAINING")
        except ConceptError as error:
            await self._fail(stream, error)
        except ExceptionGroup as failures:
            if unexpected := failures.split(CallerGoneError)[1]:
                await self._fail(stream, explained(unexpected, stream))
            await context.abort(grpc.StatusCode.CANCELLED, "The stream broke.")
        finally:
            self._open.release(stream)

    async def _fail(self, stream: Call, error: ConceptError) -> NoReturn:
        """Ends the stream. The error stands for each request that has had no reply."""
        self._calls.finish(stream, error.code, 0)
        await abort(stream, error)

    async def _answer_all(self, messages: AsyncIterator[bytes], stream: Call) -> bool:
        """Whether the stream was read to its end."""
        async with asyncio.TaskGroup() as tasks:
            reading = _Stream(self._service, self._calls, self._settings, stream, tasks)
            reader = tasks.create_task(reading.read(messages))
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
        return not reader.cancelled()


class _Stream:
    """Starts one stream's requests, as far as its window has room."""

    def __init__(
        self,
        service: ConceptService,
        calls: Calls,
        settings: Settings,
        call: Call,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._service = service
        self._calls = calls
        self._call = call
        self._tasks = tasks
        self._batch_bytes = _batch_bytes(settings)
        self._window = Window(settings.max_stream_in_flight, settings.max_request_bytes)
        self._outbox = Outbox(call.context.write, self._window, tasks)

    async def read(self, messages: AsyncIterator[bytes]) -> None:
        while (content := await with_caller(anext(messages, None))) is not None:
            requests, shares, is_batch = unpack(content, self._batch_bytes)
            self._outbox.packs |= is_batch
            await self._start(requests, len(content) // shares)
            await self._window.room()

    async def _start(self, requests: Requests, size: int) -> None:
        # A caller that makes its own batches gains nothing from waiting for the head to gather one.
        is_batching, window = self._outbox.packs, self._window
        plain: list[tuple[str, pb.InterveneRequest]] = []
        for request in requests:
            if window.is_full:
                self._answer_now(plain, size)
                plain = []
                await window.room()
            if isinstance(request, Refused):
                self._refuse(request, size)
                continue
            kind = request.WhichOneof("request")
            if kind is None or kind == "batch":
                self._answer_now(plain, size)  # They hold room that the refusals may wait for.
                plain = []
                await self._start(refuse_unanswerable(request), size)
                continue
            window.enter(size)
            asked = getattr(request, kind)
            if is_batching and kind == "intervene" and self._service.is_plain(asked):
                plain.append((request.id, asked))
            else:
                self._tasks.create_task(self._answer(request.id, kind, asked, size))
        self._answer_now(plain, size)

    def _answer_now(self, plain: Sequence[tuple[str, pb.InterveneRequest]], size: int) -> None:
        if plain:
            items = [(asked, self._call.item("intervene")) for _, asked in plain]
            results = self._calls.answer_together(items, self._service.intervene_together)
            for (request_id, _), result in zip(plain, results, strict=True):
                self._outbox.put(request_id, result, size)

    async def _answer(self, request_id: str, kind: str, asked: Message, size: int) -> None:
        calls, method = self._calls, getattr(self._service, kind)
        gate = calls.inputs if kind == "predict" else calls.others
        result = await calls.answer_item(self._call.item(kind), asked, method, gate, size)
        self._outbox.put(request_id, result, size)

    def _refuse(self, request: Refused, size: int) -> None:
        call = self._call.item(request.kind) if request.kind else self._call
        self._window.enter(size)
        self._calls.finish(call, request.error.code, 0)
        self._outbox.put(request.id, error_message(request.error), size)


def _batch_bytes(settings: Settings) -> int:
    return min(BATCH_BYTES, settings.max_request_bytes)
