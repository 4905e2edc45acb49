"""The Review stream: works on many requests at once, and answers each when it is ready."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._process import Settings
from conceptserve_server._queues import (
    LONGEST_TRANSFER,
    AdmissionQueue,
    Arrival,
    largest_message,
    run_together,
)
from conceptserve_server._service import Service
from ._answers import Method, counterfactual_rpc, intervene_rpc, predict_rpc
from ._context import GrpcPeer, abort, end_with, error_message
from ._stream_flow import BATCH_BYTES, CallerGoneError, Outbox, Window, with_caller
from ._stream_messages import Refused, Requests, refuse_unanswerable, unpack

_METHODS: dict[str, Method] = {
    "predict": predict_rpc,
    "intervene": partial(intervene_rpc, arrival=Arrival.SOON),
    "counterfactual": counterfactual_rpc,
}
_TOGETHER = partial(intervene_rpc, arrival=Arrival.TOGETHER)


class ReviewStreams:
    """The open Review streams. A full one is not read, so gRPC holds its caller back."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._readers: set[asyncio.Task[ConceptError | None]] = set()
        self._draining = False

    def drain(self) -> None:
        """Ends each stream once the requests that were started are answered."""
        self._draining = True
        for reader in self._readers:
            reader.cancel()

    async def handle(self, _: object, context: Any) -> None:
        """Serves one stream. An error that ends it stands for each request that has no reply."""
        calls = self._service.calls
        stream = Call("Review", GrpcPeer(context), context.peer(), is_stream=True)
        result = await calls.run(stream, partial(self._serve, context), calls.streams)
        if isinstance(result, ConceptError):
            await abort(context, stream, result)
        elif not result:
            await end_with(context.abort(grpc.StatusCode.CANCELLED, "The stream broke."))

    async def _serve(self, context: Any, stream: Call) -> bool:
        """Answers every request. Returns whether the caller stayed to the end."""
        settings = self._service.settings
        headers = (
            ("conceptserve-stream", "open"),
            ("conceptserve-batch-bytes", str(_batch_bytes(settings))),
            ("conceptserve-message-bytes", str(largest_message(settings))),
        )
        try:
            await with_caller(context.send_initial_metadata(headers))
            if not self._draining:
                with ExitStack() as stack:
                    async with asyncio.TaskGroup() as tasks:
                        reading = _Stream(self._service, stream, context.write, tasks)
                        stack.callback(reading.outbox.close)
                        reader = tasks.create_task(reading.read(context.read))
                        self._readers.add(reader)
                        reader.add_done_callback(self._readers.discard)
                if not reader.cancelled():
                    if refusal := reader.result():
                        raise refusal
                    return True
            message = "The server is shutting down. Open a new stream."
            raise RetryableError(message, "UNAVAILABLE", 0.1, reason="SERVER_DRAINING")
        except* CallerGoneError:
            pass
        return False


class _Stream:
    """Starts one stream's requests, as far as its window has room."""

    def __init__(
        self,
        service: Service,
        call: Call,
        write: Callable[[bytes], Awaitable[None]],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._service, self._call, self._tasks = service, call, tasks
        self._batch_bytes = _batch_bytes(settings := service.settings)
        self._window = Window(settings.max_stream_in_flight, settings.max_request_bytes)
        self.outbox = Outbox(write, self._window, tasks, settings.stall_seconds * LONGEST_TRANSFER)

    async def read(self, read: Callable[[], Awaitable[Any]]) -> ConceptError | None:
        """Reads to the stream's end. Returns the refusal, if a message was dropped on its way."""
        try:
            while await self._read_one(read):
                await self._window.room()
        except ConceptError as refusal:
            return refusal
        return None

    async def _read_one(self, read: Callable[[], Awaitable[Any]]) -> bool:
        # In a method of its own, so that an idle stream keeps nothing of its last message.
        content = await self._service.calls.uploads.read(self._call, lambda: with_caller(read()))
        if not isinstance(content, bytes):
            return False
        requests, shares, is_batch = unpack(content, self._batch_bytes)
        self.outbox.packs |= is_batch
        await self._start(requests, len(content) // shares)
        return True

    async def _start(self, requests: Requests, size: int) -> None:
        calls, window = self._service.calls, self._window
        # A caller that makes its own batches gains nothing from waiting for the head to gather one.
        # So its corrections run together, unless they must wait for a thread: advice or the audit.
        may_run_together = self.outbox.packs and not self._service.audit
        together: list[pb.ReviewRequest] = []
        for request in requests:
            if window.is_full:
                self._answer_together(together, size)
                await window.room()
            if isinstance(request, Refused):
                window.enter(size)
                call = self._call.item(request.kind) if request.kind else self._call
                calls.record(call, request.error.code, 0)
                self.outbox.put(_failed(request.id, request.error), size)
                continue
            kind = request.WhichOneof("request")
            if kind is None or kind == "batch":
                self._answer_together(together, size)  # They hold room that the refusals need.
                await self._start(refuse_unanswerable(request), size)
                continue
            window.enter(size)
            is_plain_correction = kind == "intervene" and not request.intervene.HasField("advice")
            if may_run_together and is_plain_correction:
                together.append(request)
            else:
                queue = calls.inputs if kind == "predict" else calls.others
                self._tasks.create_task(self._answer(request, kind, _METHODS[kind], queue, size))
        self._answer_together(together, size)

    def _answer_together(self, requests: list[pb.ReviewRequest], size: int) -> None:
        """Answers the corrections at once, so they take no room in a queue. Empties the list."""
        if requests:
            run_together(self._answer(r, "intervene", _TOGETHER, None, size) for r in requests)
            requests.clear()

    async def _answer(
        self,
        request: pb.ReviewRequest,
        kind: str,
        method: Method,
        queue: AdmissionQueue | None,
        size: int,
    ) -> None:
        reply = pb.ReviewResponse(id=request.id)
        work = partial(method, self._service, getattr(request, kind), getattr(reply, kind))
        error = await self._service.calls.run(self._call.item(kind), work, queue, size)
        self.outbox.put(_failed(request.id, error) if error else reply, size)


def _failed(request_id: str, error: ConceptError) -> pb.ReviewResponse:
    return pb.ReviewResponse(id=request_id, error=error_message(error))


def _batch_bytes(settings: Settings) -> int:
    return min(BATCH_BYTES, settings.max_request_bytes)
