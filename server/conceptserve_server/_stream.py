"""The Review stream: works on many requests at once, and answers each when it is ready."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from google.protobuf.message import Message

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._errors import ConceptError, InvalidInputError
from conceptserve_server._admission import Gate
from conceptserve_server._call import Call
from conceptserve_server._calls import Calls, parse
from conceptserve_server._limits import LimitError
from conceptserve_server._service import ConceptService
from conceptserve_server._settings import Settings
from conceptserve_server._statuses import RetryableError, abort, error_message
from conceptserve_server._stream_flow import BATCH_BYTES, Outbox, Window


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
                )
            )
            if self._draining or not await self._answer_all(messages, stream):
                message = "The server is shutting down. Open a new stream."
                raise RetryableError(message, "UNAVAILABLE", 0.1, reason="SERVER_DRAINING")
        except ConceptError as error:
            await abort(stream, error)
        except ExceptionGroup:
            # Only a read or a write can fail here: the caller has gone.
            await context.abort(grpc.StatusCode.CANCELLED, "The stream broke.")
        finally:
            self._open.release(stream)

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
        async for content in messages:
            if requests := self._requests_in(content):
                await self._start(requests, len(content) // len(requests))
            await self._window.room()

    def _requests_in(self, content: bytes) -> Sequence[pb.ReviewRequest]:
        """Empty, if the message is refused."""
        request = None
        try:
            request = parse(pb.ReviewRequest, content)
            if not request.batch.requests:
                return [request]
            if len(content) > self._batch_bytes:
                raise _too_large(len(content), self._batch_bytes)
        except ConceptError as error:
            self._window.enter(0)
            self._refuse(request.id if request else "", error, 0)
            return []
        self._outbox.packs = True
        return request.batch.requests

    async def _start(self, requests: Sequence[pb.ReviewRequest], size: int) -> None:
        # A caller that makes its own batches gains nothing from waiting for the head to gather one.
        is_batching, window = self._outbox.packs, self._window
        plain: list[tuple[str, pb.InterveneRequest]] = []
        for request in requests:
            if window.is_full:
                self._answer_now(plain, size)
                plain = []
                await window.room()
            window.enter(size)
            kind = request.WhichOneof("request")
            if kind is None or kind == "batch":
                self._refuse(request.id, _nothing_asked(), size)
                continue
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

    def _refuse(self, request_id: str, error: ConceptError, size: int) -> None:
        self._calls.finish(self._call, error.code, 0)
        self._outbox.put(request_id, error_message(error), size)


def _batch_bytes(settings: Settings) -> int:
    return min(BATCH_BYTES, settings.max_request_bytes)


def _nothing_asked() -> ConceptError:
    return InvalidInputError(
        "The message asks for nothing. Set `predict`, `intervene` or `counterfactual`, "
        "or a `batch` of one or more of those.",
        reason="MISSING_INPUT",
        field="request",
    )


def _too_large(size: int, limit: int) -> ConceptError:
    return LimitError(
        f"The batch has {size:,} bytes, and this server takes at most {limit:,}. "
        "Send a larger request in a message of its own.",
        reason="REQUEST_TOO_LARGE",
        field="batch",
        metadata={"limit": str(limit)},
    )
