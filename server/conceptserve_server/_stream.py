"""The Review stream: works on many messages at once, and answers each when it is ready."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._errors import ConceptError, InvalidInputError
from conceptserve_server._admission import Gate
from conceptserve_server._call import Call
from conceptserve_server._calls import Calls, parse
from conceptserve_server._service import ConceptService
from conceptserve_server._settings import Settings
from conceptserve_server._statuses import RetryableError, abort, error_message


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
        """Ends each stream once what was read from it is answered."""
        self._draining = True
        for reader in self._readers:
            reader.cancel()

    async def handle(self, messages: AsyncIterator[bytes], context: Any) -> None:
        """One stream, from its start to its end."""
        stream = Call("Review", context)
        await self._calls.require_caller(stream)
        try:
            self._open.admit(stream, 1, 0)
            await context.send_initial_metadata((("conceptserve-stream", "open"),))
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
        window = _Window(self._settings.max_stream_in_flight, self._settings.max_request_bytes)
        writing = asyncio.Lock()  # gRPC takes one write at a time.

        async def answer(content: bytes) -> None:
            reply = await self._reply_to(content, stream)
            async with writing:
                await stream.context.write(reply.SerializeToString())
            window.leave(len(content))

        async def read() -> None:
            async for content in messages:
                tasks.create_task(answer(content))
                await window.enter(len(content))

        async with asyncio.TaskGroup() as tasks:
            reader = tasks.create_task(read())
            self._readers.add(reader)
            reader.add_done_callback(self._readers.discard)
        return not reader.cancelled()

    async def _reply_to(self, content: bytes, stream: Call) -> pb.ReviewResponse:
        calls, request = self._calls, None
        try:
            request = parse(pb.ReviewRequest, content)
            if (kind := request.WhichOneof("request")) is None:
                raise InvalidInputError(
                    "The message asks for nothing. Set `predict`, `intervene` or `counterfactual`.",
                    reason="MISSING_INPUT",
                    field="request",
                )
        except ConceptError as error:
            calls.finish(stream, error.code, 0)
            return pb.ReviewResponse(id=request.id if request else "", error=error_message(error))
        result: Any = await calls.answer_item(
            stream.item(kind),
            getattr(request, kind),
            getattr(self._service, kind),
            calls.inputs if kind == "predict" else calls.others,
            len(content),
        )
        field = "error" if isinstance(result, pb.Error) else kind
        return pb.ReviewResponse(id=request.id, **{field: result})


class _Window:
    """The messages that were read and whose replies are not yet written."""

    def __init__(self, messages: int, size: int) -> None:
        self._messages_left = messages
        self._bytes_left = size
        self._changed = asyncio.Event()

    async def enter(self, size: int) -> None:
        """Counts a message, and returns when there is room for another."""
        self._messages_left -= 1
        self._bytes_left -= size
        while self._messages_left <= 0 or self._bytes_left <= 0:
            self._changed.clear()
            await self._changed.wait()

    def leave(self, size: int) -> None:
        """Gives back a message's room."""
        self._messages_left += 1
        self._bytes_left += size
        self._changed.set()
