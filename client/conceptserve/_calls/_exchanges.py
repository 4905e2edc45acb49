"""Each call as a request and a way to read its reply, for both clients and their streams."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from conceptserve._results import (
    ConceptServeError,
    Counterfactual,
    MemoryEntry,
    Prediction,
    invalid,
    malformed_reply,
    read_error,
)
from conceptserve.v1 import concept_service_pb2 as pb
from ._options import Options, mode_number, text, write_options
from ._replies import Names, PredictionReader, read_entry
from ._requests import Features, Image, Values, add_corrections, predict_request, state_of
from ._resent import SentCorrections

Result = TypeVar("Result")
Previous = Prediction | bytes
BatchResults = list[Prediction | ConceptServeError]


class Exchange(NamedTuple, Generic[Result]):
    """One call, not yet made."""

    rpc: str
    request: Any
    read: Callable[[Any], Result]


class Exchanges:
    """Makes one client's exchanges."""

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
    ) -> Exchange[Prediction]:
        """Reads the file, if `image` is a path."""
        request, names = predict_request(image, features, model, frame), self._reader.known(model)
        request.known_model_id = names.model_id
        add_corrections(request, corrections or {})
        if options:
            write_options(request, options)
        corrected = tuple(corrections or ())
        return Exchange(
            "Predict", request, lambda reply: self._read(reply, reply.state, names, corrected)
        )

    def intervene(
        self, previous: Previous, corrections: Values, options: Options
    ) -> Exchange[Prediction]:
        state, names = state_of(previous), self._reader.known(getattr(previous, "model", None))
        request = pb.InterveneRequest(state=state, known_model_id=names.model_id)
        add_corrections(request, corrections)
        if options:
            write_options(request, options)
        corrected = tuple(corrections)
        request.resent = self._sent.count_leading(getattr(previous, "prediction_id", ""), corrected)
        return Exchange(
            "Intervene", request, lambda reply: self._read(reply, state, names, corrected)
        )

    def counterfactual(
        self,
        previous: Previous,
        target: str,
        corrections: Values | None,
        mode: str | None,
        max_size: int | None,
    ) -> Exchange[Counterfactual | None]:
        state, names = state_of(previous), self._reader.known(getattr(previous, "model", None))
        request = pb.CounterfactualRequest(
            state=state,
            target=text(target),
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

        return Exchange("Counterfactual", request, read)

    def predict_batch(
        self, inputs: Iterable[Image | Features], model: str | None, options: Options
    ) -> Exchange[BatchResults]:
        """An input that cannot be sent, such as a missing file, keeps its place with its error."""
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

        return Exchange("BatchPredict", request, read)

    def remember(self, previous: Previous, corrections: Values) -> Exchange[MemoryEntry]:
        request = pb.RememberRequest(state=state_of(previous))
        add_corrections(request, corrections)
        return Exchange("Remember", request, lambda reply: read_entry(reply.entry))

    def _read(
        self, reply: Any, state: bytes, names: Names, corrected: tuple[str, ...]
    ) -> Prediction:
        prediction = self._reader.read(reply.prediction, state, names)
        if corrected:
            self._sent.add(prediction.prediction_id, corrected)
        return prediction


def read_item(
    item: pb.PredictResult | pb.ReviewResponse, read: Callable[[Any], Result]
) -> Result | ConceptServeError:
    """One item of a batch or a stream. One that cannot be read fails alone."""
    kind = item.WhichOneof("result")
    if kind is None:
        return malformed_reply("it has neither an answer nor an error")
    try:
        return read_error(item.error) if kind == "error" else read(getattr(item, kind))
    except Exception as error:
        return malformed_reply(repr(error))
