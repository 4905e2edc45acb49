"""The asyncio client."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any, Self, Unpack

import grpc

from conceptserve._calls import (
    BatchResults,
    Exchange,
    Exchanges,
    Features,
    Image,
    Options,
    Previous,
    Result,
    Values,
    read_entry,
    read_model,
)
from conceptserve._results import Counterfactual, MemoryEntry, ModelInfo, Prediction
from conceptserve._streams import AsyncReviewStream, predict_exchange
from conceptserve._transport import (
    DEFAULT_ADDRESS,
    Attempts,
    Credentials,
    call_metadata,
    open_channel,
)
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub


class AsyncClient:
    """`Client` for asyncio. Make it, and use it, inside one running event loop."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        timeout: float = 30.0,
        retries: int = 4,
        **credentials: Unpack[Credentials],
    ) -> None:
        self._address = address
        self._timeout = timeout
        self._retries = retries
        self._metadata = call_metadata(credentials)
        self._channel: grpc.aio.Channel = open_channel(grpc.aio, address, credentials)
        self._stub = ConceptServiceStub(self._channel)
        self._exchanges = Exchanges()

    async def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Features | None = None,
        model: str | None = None,
        corrections: Values | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Answers for an image, as a path, bytes or an array, or for a row of named features.

        `corrections` are concepts known in advance. Send them to `intervene` too.
        """
        arguments = (image, frame, features, model, corrections, options)
        return await self._run(await predict_exchange(self._exchanges, *arguments), timeout)

    async def intervene(
        self,
        previous: Previous,
        corrections: Values,
        *,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> Prediction:
        """Answers again. `corrections` is the whole set so far: leave one out to undo it."""
        return await self._run(self._exchanges.intervene(previous, corrections, options), timeout)

    async def counterfactual(
        self,
        previous: Previous,
        target: str,
        corrections: Values | None = None,
        *,
        mode: str | None = None,
        max_size: int | None = None,
        timeout: float | None = None,
    ) -> Counterfactual | None:
        """The fewest further corrections found that make `target` the label, or None."""
        exchange = self._exchanges.counterfactual(previous, target, corrections, mode, max_size)
        return await self._run(exchange, timeout)

    async def predict_batch(
        self,
        inputs: Iterable[Image | Features],
        *,
        model: str | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> BatchResults:
        """For each image or row of features, in order, its prediction or its error."""
        exchange = await asyncio.to_thread(self._exchanges.predict_batch, inputs, model, options)
        return await self._run(exchange, timeout)

    def stream(self) -> AsyncReviewStream:
        """Opens one stream for many reviews. Use it in `async with`."""
        return AsyncReviewStream(
            partial(self._stub.Review, metadata=self._metadata),
            self._exchanges,
            self._address,
            self._timeout,
        )

    async def remember(
        self, previous: Previous, corrections: Values, *, timeout: float | None = None
    ) -> MemoryEntry:
        """Has the server keep confirmed corrections, to suggest them for similar inputs."""
        return await self._run(self._exchanges.remember(previous, corrections), timeout)

    async def list_memory(
        self, model: str | None = None, *, timeout: float | None = None
    ) -> list[MemoryEntry]:
        """What the server remembers, oldest first: for one model, or for all."""
        request = pb.ListMemoryEntriesRequest(model=model)
        pages = await self._pages(self._stub.ListMemoryEntries, request, timeout)
        return [read_entry(entry) for page in pages for entry in page.entries]

    async def forget(self, entry_id: int, *, timeout: float | None = None) -> None:
        """Deletes one entry of the server's memory."""
        request = pb.DeleteMemoryEntryRequest(id=entry_id)
        await self._call(self._stub.DeleteMemoryEntry, request, timeout)

    async def get_model(
        self, model: str | None = None, *, version: str | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """Describes a model. Its name is needed only where several are served."""
        request = pb.GetModelRequest(name=model, version=None if version is None else str(version))
        reply = await self._call(self._stub.GetModel, request, timeout)
        return read_model(reply.model)

    async def list_models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Describes every served model, ordered by name."""
        pages = await self._pages(self._stub.ListModels, pb.ListModelsRequest(), timeout)
        return [read_model(model) for page in pages for model in page.models]

    async def close(self) -> None:
        """Closes the connection."""
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run(self, exchange: Exchange[Result], timeout: float | None) -> Result:
        method = getattr(self._stub, exchange.rpc)
        return exchange.read(await self._call(method, exchange.request, timeout))

    async def _pages(self, method: Any, request: Any, timeout: float | None) -> list[Any]:
        pages = [await self._call(method, request, timeout)]
        while token := pages[-1].next_page_token:
            request.page_token = token
            pages.append(await self._call(method, request, timeout))
        return pages

    async def _call(self, method: Any, request: object, timeout: float | None) -> Any:
        timeout = self._timeout if timeout is None else timeout
        attempts = Attempts(self._address, timeout, self._retries)
        while True:
            try:
                return await method(
                    request, timeout=attempts.seconds_left(), metadata=self._metadata
                )
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
