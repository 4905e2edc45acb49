"""Builds each call as a request and a reader of its reply, for both clients and their streams."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from conceptserve._results import (
    ConceptServeError,
    Counterfactual,
    MemoryEntry,
    ModelInfo,
    Prediction,
    invalid,
    malformed_reply,
    read_error,
)
from conceptserve.v1 import concept_service_pb2 as pb
from ._replies import ModelNames, PredictionReader, read_entry, read_model
from ._requests import (
    Features,
    Image,
    Options,
    Values,
    add_corrections,
    mode_number,
    predict_request,
    state_of,
    valid_text,
    write_options,
)

Result = TypeVar("Result")
Previous = Prediction | bytes
BatchResults = list[Prediction | ConceptServeError]
_REMEMBERED_PREDICTIONS = 4096


class Call(NamedTuple, Generic[Result]):
    """A call that is ready to send: its RPC, its request, and the reader of its reply."""

    rpc: str
    request: Any
    read: Callable[[Any], Result]


class CallBuilder:
    """Builds one client's calls, with what it has learned from earlier replies."""

    def __init__(self) -> None:
        self._reader = PredictionReader()
        self._sent = SentCorrections()

    def predict(
        self,
        image: Image | None,
        frame: int | None,
        features: Features | None,
        model: str | None,
        corrections: Values | None,
        options: Options,
    ) -> Call[Prediction]:
        """Builds a Predict call. Reads the file, if `image` is a path."""
        request, names = predict_request(image, features, model, frame), self._reader.known(model)
        request.known_model_id = names.model_id
        add_corrections(request, corrections or {})
        if options:
            write_options(request, options)
        corrected = tuple(corrections or ())
        return Call(
            "Predict", request, lambda reply: self._read(reply, reply.state, names, corrected)
        )

    async def predict_async(self, image: Any, *rest: Any) -> Call[Prediction]:
        """Builds a Predict call, reading a file in a thread so that the event loop goes on."""
        if isinstance(image, str | os.PathLike):
            return await asyncio.to_thread(self.predict, image, *rest)
        return self.predict(image, *rest)

    def intervene(
        self, previous: Previous, corrections: Values, options: Options
    ) -> Call[Prediction]:
        """Builds an Intervene call."""
        state, names = state_of(previous), self._reader.known(getattr(previous, "model", None))
        request = pb.InterveneRequest(state=state, known_model_id=names.model_id)
        add_corrections(request, corrections)
        if options:
            write_options(request, options)
        corrected = tuple(corrections)
        request.resent = self._sent.count_leading(getattr(previous, "prediction_id", ""), corrected)
        return Call("Intervene", request, lambda reply: self._read(reply, state, names, corrected))

    def counterfactual(
        self,
        previous: Previous,
        target: str,
        corrections: Values | None,
        mode: str | None,
        max_size: int | None,
    ) -> Call[Counterfactual | None]:
        """Builds a Counterfactual call."""
        state, names = state_of(previous), self._reader.known(getattr(previous, "model", None))
        request = pb.CounterfactualRequest(
            state=state,
            target=valid_text(target),
            mode=mode_number(mode),
            max_size=max_size,
            known_model_id=names.model_id,
        )
        add_corrections(request, corrections or {})

        def read(reply: pb.CounterfactualResponse) -> Counterfactual | None:
            if not reply.found:
                return None
            added = {each.name: each.present for each in reply.corrections}
            return Counterfactual(added, self._reader.read(reply.prediction, state, names))

        return Call("Counterfactual", request, read)

    def predict_batch(
        self, inputs: Iterable[Image | Features], model: str | None, options: Options
    ) -> Call[BatchResults]:
        """Builds a BatchPredict call. An input that cannot be sent is answered by its error."""
        if isinstance(inputs, str | bytes | Mapping):
            raise invalid("Give a list of inputs, or use `predict`.", "WRONG_INPUT_KIND")
        shared = pb.PredictRequest()
        write_options(shared, options)
        request = pb.BatchPredictRequest()
        readers: list[Callable[[Any], Prediction] | ConceptServeError] = []
        for each in inputs:
            image, features = (None, each) if isinstance(each, Mapping) else (each, None)
            try:
                item = self.predict(image, None, features, model, None, {})
            except ConceptServeError as error:
                readers.append(error)
            else:
                item.request.MergeFrom(shared)
                request.requests.append(item.request)
                readers.append(item.read)

        def read(reply: pb.BatchPredictResponse) -> BatchResults:
            results = iter(reply.results)
            return [
                each if isinstance(each, ConceptServeError) else read_item(next(results), each)
                for each in readers
            ]

        return Call("BatchPredict", request, read)

    def remember(self, previous: Previous, corrections: Values) -> Call[MemoryEntry]:
        """Builds a Remember call."""
        request = pb.RememberRequest(state=state_of(previous))
        add_corrections(request, corrections)
        return Call("Remember", request, lambda reply: read_entry(reply.entry))

    def get_model(self, model: str | None, version: str | None) -> Call[ModelInfo]:
        """Builds a GetModel call."""
        request = pb.GetModelRequest(name=model, version=None if version is None else str(version))
        return Call("GetModel", request, lambda reply: read_model(reply.model))

    def _read(
        self, reply: Any, state: bytes, names: ModelNames, corrected: tuple[str, ...]
    ) -> Prediction:
        prediction = self._reader.read(reply.prediction, state, names)
        if corrected:
            self._sent.add(prediction.prediction_id, corrected)
        return prediction


def read_item(
    item: pb.PredictResult | pb.ReviewResponse, read: Callable[[Any], Result]
) -> Result | ConceptServeError:
    """Reads one item of a batch or a stream. One that cannot be read fails alone."""
    kind = item.WhichOneof("result")
    if kind is None:
        return malformed_reply("it has neither an answer nor an error")
    try:
        return read_error(item.error) if kind == "error" else read(getattr(item, kind))
    except Exception as error:
        return malformed_reply(repr(error))


class SentCorrections:
    """The concepts that this client has corrected, for its most recent predictions.

    They tell a server which corrections another replica may have seen. Threads can share it.
    """

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}

    def count_leading(self, prediction_id: str, names: Iterable[str]) -> int:
        """Counts how many of `names`, from the first on, were corrected before."""
        count, sent = 0, self._names.get(prediction_id, ())
        for name in names:
            if name not in sent:
                break
            count += 1
        return count

    def add(self, prediction_id: str, names: Iterable[str]) -> None:
        """Notes the corrections of a call that was answered."""
        self._names.setdefault(prediction_id, set()).update(names)
        if len(self._names) > _REMEMBERED_PREDICTIONS:
            with suppress(RuntimeError):  # Another thread got there first.
                self._names.pop(next(iter(self._names)), None)
