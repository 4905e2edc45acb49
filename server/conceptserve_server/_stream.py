"""The Review stream: works on many messages at once, and answers each when it is ready."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._errors import ConceptError, InvalidInputError
from conceptserve_server._calls import answer_item, error_message, parse
from conceptserve_server._metrics import Metrics
from conceptserve_server._service import ConceptService
from conceptserve_server._settings import Settings


def review_handler(
    service: ConceptService, settings: Settings, metrics: Metrics
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """Stops reading while the stream is full, so gRPC's flow control holds the caller back."""

    async def reply_to(content: bytes) -> pb.ReviewResponse:
        request = pb.ReviewRequest()
        try:
            request = parse(pb.ReviewRequest, content)
            if (kind := request.WhichOneof("request")) is None:
                raise InvalidInputError(
                    "The message asks for nothing. Set `predict`, `intervene` or `counterfactual`.",
                    reason="MISSING_INPUT",
                    field="request",
                )
        except ConceptError as error:
            metrics.record_call("Review", "", error.code, 0)
            return pb.ReviewResponse(id=request.id, error=error_message(error))
        method = getattr(service, kind)
        result: Any = await answer_item(f"Review.{kind}", getattr(request, kind), method, metrics)
        field = "error" if isinstance(result, pb.Error) else kind
        return pb.ReviewResponse(id=request.id, **{field: result})

    async def handle(messages: AsyncIterator[bytes], context: Any) -> None:
        window = _Window(settings.max_stream_in_flight, settings.max_request_bytes)
        writing = asyncio.Lock()  # gRPC takes one write at a time.

        async def answer(content: bytes) -> None:
            reply = await reply_to(content)
            async with writing:
                await context.write(reply.SerializeToString())
            window.leave(len(content))

        try:
            async with asyncio.TaskGroup() as tasks:
                async for content in messages:
                    tasks.create_task(answer(content))
                    await window.enter(len(content))
        except ExceptionGroup:
            # Only a read or a write can fail here: the caller has gone.
            await context.abort(grpc.StatusCode.CANCELLED, "The stream broke.")

    return grpc.stream_stream_rpc_method_handler(handle)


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
