"""The methods that answer for a model."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._decision import (
    Encoded,
    Outcome,
    Review,
    pack_state,
    resolve,
    unpack_state,
)
from conceptserve_runtime._inputs import RawPixels
from conceptserve_server._advice import AskedAdvice
from conceptserve_server._audit import Audit
from conceptserve_server._batcher import Company
from conceptserve_server._call import Call
from conceptserve_server._calls import Calls
from conceptserve_server._key_files import StateKeys
from conceptserve_server._limits import LONGEST_CASE_ID, require_short_case_id, require_within
from conceptserve_server._messages import (
    correction_messages,
    describe_model,
    read_corrections,
    read_features,
    read_mode,
    read_page_size,
    write_prediction,
)
from conceptserve_server._operations_metrics import DriftMetrics
from conceptserve_server._pools import Pools
from conceptserve_server._process import Settings
from conceptserve_server._registry import Registry, Version
from conceptserve_server._served_model import ServedModel
from conceptserve_server._stores import Memory

Answerable = pb.PredictRequest | pb.InterveneRequest


class ConceptService:
    """Each method raises a `ConceptError` for what is wrong with its request."""

    def __init__(
        self,
        registry: Registry,
        memory: Memory | None,
        pools: Pools,
        settings: Settings,
        calls: Calls,
        state_keys: StateKeys,
        audit: Audit | None,
        drift: DriftMetrics,
    ) -> None:
        self._registry = registry
        self._memory = memory
        self._pools = pools
        self._settings = settings
        self._calls = calls
        self._state_keys = state_keys
        self._audit = audit
        self._drift = drift

    async def predict(self, request: pb.PredictRequest, call: Call) -> pb.PredictResponse:
        version = self._registry.named(request.model, request.version, "model")
        model, call.model = version.model, version.name
        # Everything that can be refused is, before the encoder is paid for.
        if self._audit:
            require_short_case_id(request.case_id)
        advice = self._advice(request, model)
        mode = model.engine.mode(read_mode(request.mode))
        if count := len(request.corrections):
            require_within(self._settings, "max_corrections", count, "corrections")
            any_prediction = np.ones(len(model.manifest.concepts), np.float32)
            resolve(model.manifest, read_corrections(request.corrections), any_prediction)

        encoded = await self._encode(request, model)
        if len(request.case_id) <= LONGEST_CASE_ID:  # No audit log would take a longer one.
            encoded.case_id = request.case_id
        review = model.engine.review(encoded, read_corrections(request.corrections), mode)
        labelled = replace(encoded, model_name=version.label) if version.version else encoded
        reply = pb.PredictResponse(state=pack_state(labelled, self._state_keys()))
        outcome = await model.decide(review, Company.NOW)
        self._write(reply.prediction, version, encoded, outcome, request.known_model_id)
        if advice or self._audit:
            await self._complete(reply.prediction, request, call, version, review, outcome, advice)
        self._drift.record(model, outcome)
        model.corrections.record(encoded.prediction_id, review.corrections.named)
        return reply

    async def intervene(self, request: pb.InterveneRequest, call: Call) -> pb.InterveneResponse:
        version, review = self._review(request, call)
        model, reply = version.model, pb.InterveneResponse()
        advice = self._advice(request, model)
        outcome = await model.decide(review, Company.SOON if call.parent else Company.NONE)
        self._write(reply.prediction, version, review.encoded, outcome, request.known_model_id)
        if advice or self._audit:
            await self._complete(reply.prediction, request, call, version, review, outcome, advice)
        _count_corrections(request, review, model)
        return reply

    def is_plain(self, request: pb.InterveneRequest) -> bool:
        """Whether answering it waits for no other thread."""
        return not self._audit and not request.HasField("advice")

    def intervene_together(
        self, items: Sequence[tuple[pb.InterveneRequest, Call]]
    ) -> list[pb.InterveneResponse | Exception]:
        """`intervene` for plain requests, with one run of each model's head and no task."""
        results: dict[int, pb.InterveneResponse | Exception] = {}
        by_version: defaultdict[Version, dict[int, Review]] = defaultdict(dict)
        for index, (request, call) in enumerate(items):
            try:
                version, review = self._review(request, call)
                by_version[version][index] = review
            except Exception as error:
                results[index] = error
        for version, reviews in by_version.items():
            outcomes = version.model.decide_now(list(reviews.values()))
            for (index, review), outcome in zip(reviews.items(), outcomes, strict=True):
                if isinstance(outcome, Exception):
                    results[index] = outcome
                    continue
                request, reply = items[index][0], pb.InterveneResponse()
                known = request.known_model_id
                try:
                    self._write(reply.prediction, version, review.encoded, outcome, known)
                    _count_corrections(request, review, version.model)
                    results[index] = reply
                except Exception as error:
                    results[index] = error
        return [results[index] for index in range(len(items))]

    async def counterfactual(
        self, request: pb.CounterfactualRequest, call: Call
    ) -> pb.CounterfactualResponse:
        version, encoded = self.open_state(request, call)
        corrections, mode = list(read_corrections(request.corrections)), read_mode(request.mode)
        found = await asyncio.get_running_loop().run_in_executor(
            self._pools.searchers,
            version.model.adviser.counterfactual,
            encoded,
            corrections,
            mode,
            request.target,
            request.max_size if request.HasField("max_size") else None,
        )
        reply = pb.CounterfactualResponse(found=found is not None)
        if found:
            reply.corrections.extend(correction_messages(found.corrections))
            self._write(reply.prediction, version, encoded, found.outcome, request.known_model_id)
        if self._audit:
            await self._audit.record_review(
                "counterfactual",
                call,
                version,
                version.model.engine.review(encoded, corrections, mode),
                request.corrections,
                target=request.target,
                found=found.corrections if found else None,
            )
        return reply

    async def batch_predict(
        self, request: pb.BatchPredictRequest, call: Call
    ) -> pb.BatchPredictResponse:
        require_within(self._settings, "max_batch_items", len(request.requests), "requests")
        self._calls.admit_batch(call, len(request.requests))
        # Its items all start in one turn of the loop, and so all get the same version.
        items = (
            self._calls.answer_item(call.item("predict"), item, self.predict)
            for item in request.requests
        )
        reply = pb.BatchPredictResponse()
        for result in await asyncio.gather(*items):
            reply.results.add(**{"error" if isinstance(result, pb.Error) else "predict": result})
        return reply

    async def get_model(self, request: pb.GetModelRequest, call: Call) -> pb.GetModelResponse:
        version = self._registry.named(request.name, request.version, "name")
        call.model = version.name
        return pb.GetModelResponse(model=self._describe(version))

    async def list_models(self, request: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        size = read_page_size(request.page_size)
        # The token is the last name given, so it means the same on every replica.
        rest = [name for name in self._registry.models if name > request.page_token]
        return pb.ListModelsResponse(
            models=[self._describe(self._registry.named(name, "", "")) for name in rest[:size]],
            next_page_token=rest[size - 1] if len(rest) > size else "",
        )

    def open_state(
        self,
        request: pb.InterveneRequest | pb.CounterfactualRequest | pb.RememberRequest,
        call: Call,
    ) -> tuple[Version, Encoded]:
        """A request's verified state, and the version that it is for."""
        require_within(self._settings, "max_corrections", len(request.corrections), "corrections")
        encoded = unpack_state(request.state, self._state_keys())
        version = self._registry.maker_of(encoded)
        call.model = version.name
        return version, encoded

    def _review(self, request: pb.InterveneRequest, call: Call) -> tuple[Version, Review]:
        version, encoded = self.open_state(request, call)
        corrections, mode = read_corrections(request.corrections), read_mode(request.mode)
        return version, version.model.engine.review(encoded, corrections, mode)

    def _describe(self, version: Version) -> pb.Model:
        model = describe_model(version.model.engine, bool(self._memory))
        model.version, model.digest = version.version, version.digest
        model.versions.extend(filter(None, self._registry.models[version.name]))
        return model

    async def _encode(self, request: pb.PredictRequest, model: ServedModel) -> Encoded:
        frame = _frame(request)
        match request.WhichOneof("input"):
            case "image":
                image = request.image
                require_within(self._settings, "max_request_bytes", len(image), "image")
                return await model.encode(image, None, frame)
            case "pixels":
                raw, data = request.pixels, request.pixels.data
                require_within(self._settings, "max_request_bytes", len(data), "pixels")
                array = RawPixels(raw.height, raw.width, raw.channels, raw.dtype, data).array()
                return await model.encode(array, None, frame)
            case "features":
                row = read_features(request.features, model.manifest)
                return await model.encode(None, row, frame)
        field = model.engine.input.name
        raise InvalidInputError(
            f"The request has no input. Set `{field}`.", reason="MISSING_INPUT", field=field
        )

    def _advice(self, request: Answerable, model: ServedModel) -> AskedAdvice | None:
        if not request.HasField("advice"):
            return None
        similarity = self._settings.memory_similarity
        return AskedAdvice(request.advice, model.adviser, self._memory, similarity)

    async def _complete(
        self,
        reply: pb.Prediction,
        request: Answerable,
        call: Call,
        version: Version,
        review: Review,
        outcome: Outcome,
        advice: AskedAdvice | None,
    ) -> None:
        """The steps that most calls go without."""
        if advice:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._pools.advisers, advice.write, reply, review, outcome)
        if self._audit:
            event, fields = "intervene", {}
            if isinstance(request, pb.PredictRequest):
                event, fields = "predict", {"frame": _frame(request)}
            await self._audit.record_review(
                event,
                call,
                version,
                review,
                request.corrections,
                request.case_id,
                reply.label,
                **fields,
            )

    def _write(
        self, reply: pb.Prediction, version: Version, encoded: Encoded, outcome: Outcome, known: str
    ) -> None:
        manifest, confidence = version.model.manifest, self._settings.min_confidence
        write_prediction(reply, manifest, encoded.prediction_id, outcome, known, confidence)
        if version.version:
            reply.version = version.version


def _frame(request: pb.PredictRequest) -> int | None:
    return request.frame if request.HasField("frame") else None


def _count_corrections(request: pb.InterveneRequest, review: Review, model: ServedModel) -> None:
    """Counts the corrected concepts that, as far as the caller says, no replica has counted."""
    resolved, resent, encoded = review.corrections, request.resent, review.encoded
    if not resent or resolved.judgeable is None:  # One column for each correction, in order.
        named = resolved.named[resent:]
    else:
        rest = read_corrections(request.corrections[resent:])
        named = resolve(model.manifest, rest, encoded.outputs["concept_probs"]).named
    model.corrections.record(encoded.prediction_id, named)
