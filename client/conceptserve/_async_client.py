"""The asyncio client."""

import asyncio
import os
from typing import Any, Self

import grpc

from conceptserve._attempts import Attempts
from conceptserve._channel import DEFAULT_ADDRESS, channel_options
from conceptserve._replies import PredictionReader, read_model
from conceptserve._requests import Image, Values, intervene_request, predict_request
from conceptserve._results import ModelInfo, Prediction
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub


class AsyncClient:
    """`Client` for asyncio. Make it, and use it, inside one running event loop."""

    def __init__(
        self, address: str = DEFAULT_ADDRESS, *, timeout: float = 30.0, retries: int = 4
    ) -> None:
        self._address = address
        self._timeout = timeout
        self._retries = retries
        self._channel = grpc.aio.insecure_channel(address, channel_options(address))
        self._stub = ConceptServiceStub(self._channel)
        self._reader = PredictionReader()

    async def predict(
        self,
        image: Image | None = None,
        *,
        frame: int | None = None,
        features: Values | None = None,
        model: str | None = None,
        timeout: float | None = None,
    ) -> Prediction:
        """Answers for an image, as a path, bytes or an array, or for a row of named features."""
        if isinstance(image, str | os.PathLike):  # A slow disk must not stall the caller's loop.
            request = await asyncio.to_thread(predict_request, image, features, model, frame)
        else:
            request = predict_request(image, features, model, frame)
        names = self._reader.known(model)
        request.known_model_id = names.model_id
        reply = await self._call(self._stub.Predict, request, timeout)
        return self._reader.read(reply.prediction, reply.state, names)

    async def intervene(
        self, previous: Prediction | bytes, corrections: Values, *, timeout: float | None = None
    ) -> Prediction:
        """Answers again. `corrections` is the whole set so far: leave one out to undo it."""
        request = intervene_request(previous, corrections)
        names = self._reader.known(getattr(previous, "model", None))
        request.known_model_id = names.model_id
        reply = await self._call(self._stub.Intervene, request, timeout)
        return self._reader.read(reply.prediction, request.state, names)

    async def get_model(
        self, model: str | None = None, *, timeout: float | None = None
    ) -> ModelInfo:
        """Describes a model. Its name is needed only where several are served."""
        reply = await self._call(self._stub.GetModel, pb.GetModelRequest(name=model), timeout)
        return read_model(reply.model)

    async def list_models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Describes every served model, ordered by name."""
        models: list[ModelInfo] = []
        request = pb.ListModelsRequest()
        while True:
            page = await self._call(self._stub.ListModels, request, timeout)
            models += map(read_model, page.models)
            if not page.next_page_token:
                return models
            request.page_token = page.next_page_token

    async def close(self) -> None:
        """Closes the connection."""
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _call(self, method: Any, request: object, timeout: float | None) -> Any:
        timeout = self._timeout if timeout is None else timeout
        attempts = Attempts(self._address, timeout, self._retries)
        while True:
            try:
                return await method(request, timeout=attempts.seconds_left())
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.pause_after(failure))
