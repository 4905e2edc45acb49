"""Builds each call as a request and a reader of its reply, for both clients and their streams."""

import asyncio
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from typing import Any, Generic, NamedTuple, TypeVar, cast

from conceptserve._results import (
    CANNOT_JUDGE,
    ClassExplanation,
    ConceptGroup,
    ConceptServeError,
    Counterfactual,
    Explanation,
    FeatureRange,
    GraphInput,
    HeatMaps,
    MemoryEntry,
    ModelInfo,
    Prediction,
    SignalInput,
    Suggestion,
    TextInput,
    invalid,
    malformed_reply,
    read_error,
)
from conceptserve.v1 import concept_service_pb2 as pb
from ._files import Image
from ._requests import (
    MODES,
    POLICIES,
    Features,
    Input,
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


class ModelNames(NamedTuple):
    """A model's class and concept names, which a packed reply leaves out."""

    model_id: str = ""
    classes: tuple[str, ...] = ()
    concepts: tuple[str, ...] = ()


class CallBuilder:
    """Builds one client's calls, with what it has learned from earlier replies."""

    def __init__(self) -> None:
        self._reader = PredictionReader()
        self._sent = SentCorrections()

    def predict(
        self, given: Input, model: str | None, corrections: Values | None, options: Options
    ) -> Call[Prediction]:
        """Builds a Predict call. Reads the files, if the input is a path."""
        request, names = predict_request(given, model, options), self._reader.known(model)
        request.known_model_id = names.model_id
        add_corrections(request, corrections or {})
        corrected = dict(corrections or {})
        return Call(
            "Predict", request, lambda reply: self._read(reply, reply.state, names, corrected)
        )

    async def predict_async(self, given: Input, *rest: Any) -> Call[Prediction]:
        """Builds a Predict call, reading a file in a thread so that the event loop goes on."""
        is_file = given.signal is not None or given.graph is not None
        if is_file or isinstance(given.image, str | os.PathLike):
            return await asyncio.to_thread(self.predict, given, *rest)
        return self.predict(given, *rest)

    def intervene(
        self, previous: Previous, corrections: Values, options: Options
    ) -> Call[Prediction]:
        """Builds an Intervene call."""
        state, names = state_of(previous), self._reader.known(getattr(previous, "model", None))
        request = pb.InterveneRequest(state=state, known_model_id=names.model_id)
        add_corrections(request, corrections)
        if options:
            write_options(request, options)
        corrected = dict(corrections)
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
        add_corrections(request, given := dict(corrections or {}))

        def read(reply: pb.CounterfactualResponse) -> Counterfactual | None:
            if not reply.found:
                return None
            added = read_corrections(reply.corrections)
            # The added ones are suppositions, which `confirm` must not take for a person's word.
            prediction = self._reader.read(reply.prediction, state, names, given)
            return Counterfactual(
                added, prediction, reply.proposed, read_corrections(reply.proposal)
            )

        return Call("Counterfactual", request, read)

    def predict_batch(
        self,
        inputs: Iterable[Image | Features] | None,
        texts: Iterable[str] | None,
        features: Iterable[Features] | None,
        model: str | None,
        options: Options,
    ) -> Call[BatchResults]:
        """Builds a BatchPredict call. An input that cannot be sent is answered by its error."""
        # These are used for each input, and a generator would be empty after the first.
        lists = {name: list(each) for name, each in options.items() if isinstance(each, Iterator)}
        options = cast(Options, options | lists)
        write_options(pb.PredictRequest(), options)  # A wrong option fails the whole call.
        request = pb.BatchPredictRequest()
        readers: list[Callable[[Any], Prediction] | ConceptServeError] = []
        for each in _batch_inputs(inputs, texts, features):
            try:
                item = self.predict(each, model, None, options)
            except ConceptServeError as error:
                readers.append(error)
            else:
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
        self, reply: Any, state: bytes, names: ModelNames, corrected: dict[str, Any]
    ) -> Prediction:
        prediction = self._reader.read(reply.prediction, state, names, corrected)
        if corrected:
            self._sent.add(prediction.prediction_id, corrected)
        return prediction


def _batch_inputs(
    inputs: Iterable[Image | Features] | None,
    texts: Iterable[str] | None,
    features: Iterable[Features] | None,
) -> list[Input]:
    given = [each for each in (inputs, texts, features) if each is not None]
    if not given or any(isinstance(each, str | bytes | Mapping) for each in given):
        raise invalid("Give a list of inputs, or use `predict`.", "WRONG_INPUT_KIND")
    lists: dict[str, list[Any]] = {
        name: list(each)
        for name, each in (("image", inputs), ("text", texts), ("features", features))
        if each is not None
    }
    if len(sizes := sorted({*map(len, lists.values())})) > 1:
        message = f"The lists must be equally long, not of {sizes[0]} and {sizes[-1]} inputs."
        raise invalid(message, "WRONG_INPUT_KIND")
    if list(lists) == ["image"]:
        return [Input(features=e) if isinstance(e, Mapping) else Input(e) for e in lists["image"]]
    rows = zip(*lists.values(), strict=True)
    return [Input(**dict(zip(lists, parts, strict=True))) for parts in rows]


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


class PredictionReader:
    """Reads predictions, and learns each model's names so that later replies can be packed.

    A call keeps the `ModelNames` whose id it sent. So a reply is never read with another model's
    names, whichever replica answers and whatever other threads learn meanwhile.
    """

    def __init__(self) -> None:
        # By model name; None stands for whichever model was learned last.
        self._names: dict[str | None, ModelNames] = {}

    def known(self, model: str | None) -> ModelNames:
        """Returns the best guess at the names of the model that will answer."""
        return self._names.get(model or None) or ModelNames()

    def read(
        self, reply: pb.Prediction, state: bytes, names: ModelNames, corrections: dict[str, Any]
    ) -> Prediction:
        """Converts a reply. `names` is what `known` gave for this call."""
        if reply.HasField("packed"):
            classes = dict(zip(names.classes, reply.packed.classes, strict=True))
            concepts = dict(zip(names.concepts, reply.packed.concepts, strict=True))
        else:
            classes = {entry.name: entry.probability for entry in reply.classes}
            concepts = {entry.name: entry.probability for entry in reply.concepts}
            learned = ModelNames(reply.model_id, tuple(classes), tuple(concepts))
            self._names[reply.model] = self._names[None] = learned
        advice: dict[str, Any] = {}
        if reply.HasField("ranking"):
            ranking = reply.ranking
            advice["policy"] = POLICIES.get(ranking.policy, str(ranking.policy))
            advice["suggestions"] = tuple(map(Suggestion, ranking.groups, ranking.scores))
        if reply.HasField("explanation"):
            advice["explanation"] = _read_explanation(reply.explanation, concepts)
        if reply.rule:
            advice["rule"] = {literal.concept: literal.present for literal in reply.rule}
        if reply.missing:
            advice["missing"] = tuple(reply.missing)
        if reply.HasField("class_uncertainty"):
            advice["class_uncertainty"] = reply.class_uncertainty
            spread = zip(concepts, reply.concept_uncertainty, strict=True)
            advice["concept_uncertainty"] = dict(spread)
        if reply.interval:
            advice["value"], advice["interval"] = reply.value, tuple(reply.interval)
        elif reply.labels:
            advice["labels"] = tuple(reply.labels)
        if reply.recalled:
            advice["recalled"] = tuple(map(read_entry, reply.recalled))
        if reply.HasField("heat_maps"):
            advice["heat_maps"] = _read_heat_maps(reply.heat_maps)
        if reply.refer:
            advice["refer_reasons"] = tuple(reply.refer_reasons)
            advice["out_of_range"] = tuple(reply.out_of_range)
        elif reply.shifted:  # From a server that knows no referral.
            advice["refer_reasons"] = ("shifted",)
        return Prediction(
            label=reply.label,
            probabilities=classes,
            concepts=concepts,
            state=state,
            model=reply.model,
            model_id=reply.model_id,
            prediction_id=reply.prediction_id,
            version=reply.version,
            mode=MODES.get(reply.mode, str(reply.mode)),
            trust=reply.trust,
            shift_score=reply.shift_score if reply.HasField("shift_score") else None,
            shifted=reply.shifted,
            low_confidence=reply.low_confidence,
            overruled=reply.overruled,
            decision=reply.decision or reply.label,
            refer=reply.refer or reply.shifted,
            corrections=corrections,
            truncated=reply.truncated,
            likely_mistake=reply.likely_mistake,
            sentence=reply.sentence,
            **advice,
        )


def _read_heat_maps(reply: pb.HeatMaps) -> HeatMaps:
    def rows(maps: Iterable[pb.HeatMap]) -> dict[str, list[list[float]]]:
        starts = range(0, reply.height * reply.width, reply.width)
        return {each.name: [each.values[at : at + reply.width] for at in starts] for each in maps}

    maps = HeatMaps(rows(reply.concepts), rows(reply.classes))
    maps.spans = tuple((each.start, each.end) for each in reply.spans)
    return maps


def _read_explanation(reply: pb.Explanation, concepts: Collection[str]) -> Explanation:
    classes = {
        each.name: ClassExplanation(
            contributions=dict(zip(concepts, each.contributions, strict=True)),
            changes={name: by for name, by in zip(concepts, each.changes, strict=True) if by},
            bypass=each.bypass,
            bypass_share=each.bypass_share,
            baseline=each.baseline,
            uncorrected_probability=each.uncorrected_probability,
        )
        for each in reply.classes
    }
    return Explanation(
        classes=classes, head_label=reply.head_label, uncorrected_label=reply.uncorrected_label
    )


def read_corrections(corrections: Iterable[pb.Correction]) -> dict[str, Any]:
    """Converts the corrections that a reply holds."""
    return {
        each.name: CANNOT_JUDGE
        if each.cannot_judge
        else getattr(each, each.WhichOneof("value") or "text")
        for each in corrections
    }


def read_entry(entry: pb.MemoryEntry) -> MemoryEntry:
    """Converts an entry of the server's memory."""
    return MemoryEntry(
        id=entry.id,
        model=entry.model,
        model_id=entry.model_id,
        input_digest=entry.input_digest,
        corrections=read_corrections(entry.corrections),
        created=entry.create_time.ToDatetime(UTC),
        similarity=entry.similarity if entry.HasField("similarity") else None,
    )


def read_model(model: pb.Model) -> ModelInfo:
    """Converts a model's description."""
    row, text, signal = model.row if model.HasField("row") else model.features, None, None
    if model.HasField("text"):
        text = TextInput(model.text.max_tokens, model.text.max_characters)
    if model.HasField("signal"):
        taken = model.signal
        names, units = tuple(taken.channels), tuple(taken.units)
        signal = SignalInput(names, units, taken.rate, taken.seconds, taken.max_bytes)
    return ModelInfo(
        name=model.name,
        model_id=model.model_id,
        family=model.family,
        precision=model.precision,
        device=model.device,
        classes=tuple(model.classes),
        concepts=tuple(model.concepts),
        groups=tuple(
            ConceptGroup(name=group.name, concepts=tuple(group.concepts), exclusive=group.exclusive)
            for group in model.groups
        ),
        image_size=(model.image.height, model.image.width) if model.HasField("image") else None,
        feature_names=tuple(row.names),
        capabilities=tuple(model.capabilities),
        version=model.version,
        versions=tuple(model.versions),
        digest=model.digest,
        thresholds={each.label: each.threshold for each in model.thresholds},
        max_error=model.referral.max_error if model.HasField("referral") else None,
        feature_ranges={each.name: _read_range(each) for each in row.ranges},
        task=model.task or "class",
        measured={each.name: _read_range(each) for each in model.measured},
        text=text,
        signal=signal,
        graph=_read_graph_input(model.graph) if model.HasField("graph") else None,
        unchecked_concepts=tuple(model.unchecked_concepts),
        concept_checks=dict(model.concept_checks),
    )


def _read_graph_input(taken: pb.GraphInput) -> GraphInput:
    read = GraphInput._make(getattr(taken, name) for name in GraphInput._fields)
    return read._replace(feature_names=tuple(taken.feature_names))


def _read_range(limits: pb.FeatureRange) -> FeatureRange:
    least = limits.min if limits.HasField("min") else None
    most = limits.max if limits.HasField("max") else None
    return FeatureRange(limits.lowest, limits.highest, least, most, limits.unit)
