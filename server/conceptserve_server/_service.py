"""The methods that answer for a model."""

import asyncio

import numpy as np

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._answer import Outcome
from conceptserve_runtime._corrections import resolve
from conceptserve_runtime._engine import Review
from conceptserve_runtime._errors import InvalidInputError
from conceptserve_runtime._memory import Memory
from conceptserve_runtime._raw_pixels import pixel_array
from conceptserve_runtime._state import Encoded, pack_state, unpack_state
from conceptserve_server._advice import AskedAdvice
from conceptserve_server._calls import Call, answer_item
from conceptserve_server._limits import require_within
from conceptserve_server._messages import (
    correction_messages,
    describe_model,
    read_corrections,
    read_features,
    read_mode,
    read_page_size,
    write_prediction,
)
from conceptserve_server._metrics import Metrics
from conceptserve_server._pools import Pools
from conceptserve_server._registry import Registry
from conceptserve_server._served_model import ServedModel
from conceptserve_server._settings import Settings

Answerable = pb.PredictRequest | pb.InterveneRequest


class ConceptService:
    """Each method raises a `ConceptError` for what is wrong with its request."""

    def __init__(
        self,
        registry: Registry,
        memory: Memory | None,
        pools: Pools,
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._registry = registry
        self._memory = memory
        self._pools = pools
        self._settings = settings
        self._metrics = metrics
        key = settings.state_key
        self._state_keys = [key.get_secret_value().encode()] if key else []

    async def predict(self, request: pb.PredictRequest, call: Call) -> pb.PredictResponse:
        model = self._registry.named(request.model, "model")
        call.model = model.name
        # Everything that can be refused is, before the encoder is paid for.
        advice, mode = (
            self._advice(request, model),
            model.engine.decider.mode(read_mode(request.mode)),
        )
        if count := len(request.corrections):
            require_within(self._settings, "max_corrections", count, "corrections")
            any_prediction = np.ones(len(model.manifest.concepts), np.float32)
            resolve(model.manifest, read_corrections(request.corrections), any_prediction)

        encoded = await self._encode(request, model)
        review = model.engine.review(encoded, read_corrections(request.corrections), mode)
        reply = pb.PredictResponse(state=pack_state(encoded, self._state_keys))
        await self._answer(reply.prediction, model, review, request.known_model_id, advice)
        return reply

    async def intervene(self, request: pb.InterveneRequest, call: Call) -> pb.InterveneResponse:
        model, encoded = self.open_state(request, call)
        corrections, mode = read_corrections(request.corrections), read_mode(request.mode)
        review, advice = (
            model.engine.review(encoded, corrections, mode),
            self._advice(request, model),
        )
        reply = pb.InterveneResponse()
        await self._answer(reply.prediction, model, review, request.known_model_id, advice)
        return reply

    async def counterfactual(
        self, request: pb.CounterfactualRequest, call: Call
    ) -> pb.CounterfactualResponse:
        model, encoded = self.open_state(request, call)
        found = await asyncio.get_running_loop().run_in_executor(
            self._pools.searchers,
            model.adviser.counterfactual,
            encoded,
            list(read_corrections(request.corrections)),
            read_mode(request.mode),
            request.target,
            request.max_size if request.HasField("max_size") else None,
        )
        reply = pb.CounterfactualResponse(found=found is not None)
        if found:
            reply.corrections.extend(correction_messages(found.corrections))
            self._write(reply.prediction, model, encoded, found.outcome, request.known_model_id)
        return reply

    async def batch_predict(
        self, request: pb.BatchPredictRequest, call: Call
    ) -> pb.BatchPredictResponse:
        require_within(self._settings, "max_batch_items", len(request.requests), "requests")
        items = (
            answer_item("BatchPredict.predict", item, self.predict, self._metrics)
            for item in request.requests
        )
        reply = pb.BatchPredictResponse()
        for result in await asyncio.gather(*items):
            reply.results.add(**{"error" if isinstance(result, pb.Error) else "predict": result})
        return reply

    async def get_model(self, request: pb.GetModelRequest, call: Call) -> pb.GetModelResponse:
        model = self._registry.named(request.name, "name")
        call.model = model.name
        return pb.GetModelResponse(model=describe_model(model.engine, bool(self._memory)))

    async def list_models(self, request: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        size = read_page_size(request.page_size)
        # The token is the last name given, so it means the same on every replica.
        rest = [model for model in self._registry.models if model.name > request.page_token]
        return pb.ListModelsResponse(
            models=[describe_model(model.engine, bool(self._memory)) for model in rest[:size]],
            next_page_token=rest[size - 1].name if len(rest) > size else "",
        )

    def open_state(
        self,
        request: pb.InterveneRequest | pb.CounterfactualRequest | pb.RememberRequest,
        call: Call,
    ) -> tuple[ServedModel, Encoded]:
        """A request's verified state, and the model that it is for."""
        require_within(self._settings, "max_corrections", len(request.corrections), "corrections")
        encoded = unpack_state(request.state, self._state_keys)
        model = self._registry.maker_of(encoded)
        call.model = model.name
        return model, encoded

    async def _encode(self, request: pb.PredictRequest, model: ServedModel) -> Encoded:
        frame = request.frame if request.HasField("frame") else None
        match request.WhichOneof("input"):
            case "image":
                image = request.image
                require_within(self._settings, "max_request_bytes", len(image), "image")
                return await model.encode(image, None, frame)
            case "pixels":
                raw, data = request.pixels, request.pixels.data
                require_within(self._settings, "max_request_bytes", len(data), "pixels")
                array = pixel_array(raw.height, raw.width, raw.channels, raw.dtype, data)
                return await model.encode(array, None, frame)
            case "features":
                row = read_features(request.features, model.manifest)
                return await model.encode(None, row, frame)
        field = model.manifest.input_name
        raise InvalidInputError(
            f"The request has no input. Set `{field}`.", reason="MISSING_INPUT", field=field
        )

    def _advice(self, request: Answerable, model: ServedModel) -> AskedAdvice | None:
        if not request.HasField("advice"):
            return None
        similarity = self._settings.memory_similarity
        return AskedAdvice(request.advice, model.adviser, self._memory, similarity)

    async def _answer(
        self,
        reply: pb.Prediction,
        model: ServedModel,
        review: Review,
        known_model_id: str,
        advice: AskedAdvice | None,
    ) -> None:
        outcome = await model.decide(review)
        self._write(reply, model, review.encoded, outcome, known_model_id)
        if advice:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._pools.advisers, advice.write, reply, review, outcome)

    def _write(
        self,
        reply: pb.Prediction,
        model: ServedModel,
        encoded: Encoded,
        outcome: Outcome,
        known: str,
    ) -> None:
        confidence = self._settings.min_confidence
        write_prediction(reply, model.manifest, encoded.prediction_id, outcome, known, confidence)
