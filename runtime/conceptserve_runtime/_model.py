"""`ConceptModel`, which answers in the caller's own process, and what it returns."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np

from conceptserve_runtime import _frames
from conceptserve_runtime._advice import Advice, AdviceRequest, Adviser, Explanation
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, read_file
from conceptserve_runtime._decision import (
    Corrections,
    CorrectionValue,
    Encoded,
    Engine,
    Mode,
    Outcome,
    pack_state,
    unpack_state,
)
from conceptserve_runtime._inputs import (
    MAX_PIXELS,
    FeatureValue,
    GivenGraph,
    GraphInput,
    Prepared,
    Recording,
    SignalInput,
    TextInput,
    graph_bytes,
)
from conceptserve_runtime._onnx import Device

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Picture = str | os.PathLike[str] | bytes | np.ndarray


class Suggestion(NamedTuple):
    """A `group` of concepts to ask about, and its `score`, comparable within one answer."""

    group: str
    score: float


@dataclass(frozen=True, eq=False)
class Answer:
    """The answer for one input: a label with its probabilities, and the concepts behind it."""

    label: str
    """The most probable class. For a number, its `value` as text."""
    probabilities: dict[str, float]
    """Each class's probability, in the order of the model's `classes`."""
    concepts: dict[str, float]
    """Each concept's probability, after the corrections. A measured one's value, in its unit."""
    state: bytes = field(repr=False)
    """Pass this, or the whole answer, to `intervene`. As sensitive as the input."""
    mode: str = Mode.AS_TRAINED.value
    """Who decided: "guarded", "as-trained" or "corrections-only"."""
    trust: float = 1.0
    """1 when the model decided alone, 0 when the corrections did."""
    shift_score: float | None = None
    """How unlike the training data the input is; None without a guard."""
    shifted: bool = False
    """Whether the shift score is high enough to flag the input."""
    low_confidence: bool = False
    """Whether the label's probability is below the model's `min_confidence`."""
    overruled: bool = False
    """Whether the head alone would give another label."""
    policy: str | None = None
    """With `suggest`: the policy that ranked the groups."""
    suggestions: tuple[Suggestion, ...] = ()
    """With `suggest`: the groups that are still open, the best question first."""
    explanation: Explanation | None = None
    """With `explain`: why the head gave its answer."""
    rule: dict[str, bool] | None = None
    """From a model that answers through rules: the concepts that its rule for the label needs
    present or absent. None if it has no such rule that holds."""
    missing: tuple[str, ...] = ()
    """The features that had no value, and that the model imputed."""
    decision: str = ""
    """The class to act on, by the bundle's thresholds. Without any, it is `label`."""
    refer: bool = False
    """Whether a person should decide."""
    refer_reasons: tuple[str, ...] = ()
    """Why: any of "shifted", "uncertain" and "out_of_range"."""
    out_of_range: tuple[str, ...] = ()
    """The features, and corrected measured concepts, that are far outside the training range."""
    labels: tuple[str, ...] = ()
    """For multi-label: the classes that reach their thresholds."""
    value: float | None = None
    """For a number: the estimate."""
    interval: tuple[float, float] | None = None
    """For a number: the 90% interval."""
    truncated: bool = False
    """Whether the text was too long, so that the model read only its start."""
    concept_uncertainty: dict[str, float] | None = None
    """From `probcbm`: each concept's variance, which is 0 once it is corrected."""
    class_uncertainty: float | None = None
    """From `probcbm`: the variance that the uncorrected concepts leave the class."""
    likely_mistake: bool = False
    """From a bundle that detects mistakes: whether the model got inputs like this one wrong."""
    sentence: str = ""
    """From `predict`, for a model with a captioner: the text that the answer rests on. To correct
    it, give `predict` the edited `text`."""


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """The `corrections` to add to the caller's own, and the `prediction` with them all.

    They are `proposed` if they come from the model itself, and not from the search. Then
    `proposal` is all that it proposed, which also gives the class.
    """

    corrections: dict[str, bool | float]
    prediction: Answer
    proposed: bool = False
    proposal: dict[str, bool | float] = field(default_factory=dict)


class Options(TypedDict, total=False):
    """The keywords that `predict` and `intervene` share. `intervene` describes them."""

    mode: str | None
    suggest: bool | str | None
    costs: Mapping[str, float] | None
    cost_weight: float | None
    explain: bool | str | Iterable[str] | None


class ConceptModel:
    """A bundle that answers in your own process, as a server would, with states that one accepts.

    ```python
    model = ConceptModel("bundles/cells")
    first = model.predict("cell.jpg")
    second = model.intervene(first, {"granularity": False})
    ```

    Args:
        bundle: The bundle's folder.
        device: "cpu", "cuda", or "auto" for CUDA if it works.
        threads: The cores for one run of the encoder. By default, all that may be used.
        min_confidence: An answer whose label is less probable is marked `low_confidence`.

    Raises:
        ConceptError: The bundle is missing, damaged or too new, or the device does not work.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        *,
        device: Device = "auto",
        threads: int | None = None,
        min_confidence: float = 0.0,
    ) -> None:
        self._engine = Engine(Path(bundle), device, threads)
        self._adviser = Adviser(self._engine)
        self._min_confidence = min_confidence

    @property
    def name(self) -> str:
        """The name in the bundle's manifest."""
        return self._engine.manifest.name

    @property
    def schema(self) -> Schema:
        """The model's classes, concepts and groups."""
        return self._engine.manifest

    @property
    def device(self) -> str:
        """Where the encoder runs: "cpu" or "cuda"."""
        return self._engine.graphs.device

    @overload
    def predict(
        self,
        image: Picture | None = None,
        *,
        text: str | None = None,
        signal: Picture | None = None,
        graph: GivenGraph | None = None,
        rate: float | None = None,
        channels: Sequence[str] = (),
        unit: str = "",
        frame: int | None = None,
        features: Mapping[str, FeatureValue] | None = None,
        corrections: Corrections = (),
        **options: Unpack[Options],
    ) -> Answer: ...

    @overload
    def predict(
        self,
        image: "DataFrame | Series[Any] | list[Any] | tuple[Any, ...]",
        *,
        rate: float | None = None,
        channels: Sequence[str] = (),
        unit: str = "",
        frame: int | None = None,
        corrections: Corrections = (),
        **options: Unpack[Options],
    ) -> "DataFrame": ...

    def predict(
        self,
        image: Any = None,
        *,
        text: str | None = None,
        signal: Picture | None = None,
        graph: GivenGraph | None = None,
        rate: float | None = None,
        channels: Sequence[str] = (),
        unit: str = "",
        frame: int | None = None,
        features: Mapping[str, FeatureValue] | None = None,
        corrections: Corrections = (),
        **options: Unpack[Options],
    ) -> "Answer | DataFrame":
        """Answers for a new input, or for many.

        Args:
            image: A picture, a signal or a graph, as a path, a file's bytes or an array. Or many
                inputs, which needs the `tables` extra: a list, or a DataFrame that has the model's
                features and its column `image`, `text`, `signal` or `graph`.
            text: A text model's input.
            signal: A signal model's input, as for `image`. A WFDB record goes by its header's path.
            graph: A graph model's input: a path, a file's bytes, or `networkx.node_link_data(G)`.
            rate: The signal's samples a second, if its file does not say. By default the model's.
            channels: Its channels' names in order, if its file has none. By default the model's.
            unit: Its unit, such as "uV", if its file does not say. By default the model's.
            frame: Which of the file's frames or pages, counted from 0.
            features: The row of a model that has one, by name. None stands for a missing value.
            corrections: Concepts that are known in advance. The state does not keep them.
            **options: As for `intervene`.

        Returns:
            The answer, with the state that `intervene` takes. For many inputs, a DataFrame with
            their index, the columns that are not features, and the answers. An input that cannot
            be used has its message in the column `error`.

        Raises:
            ConceptError: The input, a correction or an option cannot be used.
        """
        if image is None and hasattr(features, "columns"):  # A DataFrame, under the likelier name.
            image, features = features, None
        prepare = partial(self._prepare, rate=rate, channels=channels, unit=unit)
        others = features, text, signal, graph
        if all(each is None for each in others) and _frames.is_many(image):
            return self._predict_many(image, prepare, frame, corrections, options)
        prepared = prepare(image, features, frame, text, signal, graph)
        (encoded,) = self._engine.encode([prepared])
        answer = self._answer(encoded, pack_state(encoded), corrections, options)
        return self._with_sentence(answer, prepared)

    def intervene(
        self, previous: Answer | bytes, corrections: Corrections, **options: Unpack[Options]
    ) -> Answer:
        """Answers again with a person's corrections, without running the encoder.

        Args:
            previous: An earlier answer for the input, or its `state`.
            corrections: Every correction so far. A concept takes a boolean, a probability or
                `CANNOT_JUDGE`, a measured one a number, and an exclusive group a member's name.
            **options: `mode` is "guarded" (the default, where there is a guard), "as-trained" or
                "corrections-only". `suggest` is a policy's name, or True for the recommended one.
                The policy "coop" takes `costs` by group, and as `cost_weight` what the dearest
                takes off its score. `explain` names classes, or is True for the label.

        Returns:
            The new answer, with the same state.

        Raises:
            ConceptError: The state is not this model's, or a correction or an option is wrong.
        """
        state = _state_of(previous)
        return self._answer(unpack_state(state), state, corrections, options)

    def counterfactual(
        self,
        previous: Answer | bytes,
        target: str,
        corrections: Corrections = (),
        *,
        mode: str | None = None,
        max_size: int | None = None,
    ) -> Counterfactual | None:
        """Finds few further corrections that would make another class the label.

        Args:
            previous: An earlier answer for the input, or its `state`.
            target: The class to reach. For multi-label also "not CLASS"; for a number, a limit
                such as "<2.5".
            corrections: The corrections so far, which are kept.
            mode: As for `intervene`.
            max_size: The most corrections to add: 16 by default, and 64 at most.

        Returns:
            What is needed of the model's own proposal, if it makes one that works. Or else the
            smallest set that a search found, or None.

        Raises:
            ConceptError: As for `intervene`, or the model has no such class.
        """
        state = _state_of(previous)
        given = _listed(corrections)
        found = self._adviser.counterfactual(unpack_state(state), given, mode, target, max_size)
        if found is None:
            return None
        prediction = self._named(found.outcome, state, Advice())
        return Counterfactual(found.corrections, prediction, bool(found.proposal), found.proposal)

    def _prepare(
        self,
        image: Any = None,
        features: Mapping[str, FeatureValue] | None = None,
        frame: int | None = None,
        text: str | None = None,
        signal: Picture | None = None,
        graph: GivenGraph | None = None,
        *,
        rate: float | None,
        channels: Sequence[str],
        unit: str,
    ) -> Prepared:
        if signal is None and self._engine.input.name == SignalInput.name:
            image, signal = None, image
        if graph is None and self._engine.input.name == GraphInput.name:
            image, graph = None, image
        if signal is None and (rate is not None or len(channels) or unit):
            problem = "`rate`, `channels` and `unit` describe a signal, and this input is not one."
            raise InvalidInputError(problem, reason="WRONG_INPUT_KIND")
        recording = None if signal is None else Recording.of(signal, rate, channels, unit)
        captioner = self._engine.captioner
        if isinstance(image, str) and self._engine.input.name == TextInput.name and not captioner:
            problem = f"The model {self.name!r} takes a text. Give it as `text=`."
            raise InvalidInputError(problem, reason="WRONG_INPUT_KIND")
        content = read_file(Path(image)) if isinstance(image, str | os.PathLike) else image
        if captioner and content is not None and text is None:
            text = captioner(captioner.input.prepare(content, frame, MAX_PIXELS, None).array)
            content, frame = None, None
        links = None if graph is None else graph_bytes(graph)
        return self._engine.prepare(
            content, features, text=text, signal=recording, graph=links, frame=frame
        )

    def _with_sentence(self, answer: Answer, given: Prepared) -> Answer:
        return replace(answer, sentence=given.text) if self._engine.captioner else answer

    def _predict_many(
        self,
        given: object,
        prepare_one: Callable[..., Prepared],
        frame: int | None,
        corrections: Corrections,
        options: Options,
    ) -> "DataFrame":
        engine, settled = self._engine, _listed(corrections)
        inputs = _frames.read_inputs(given, engine.manifest)

        def prepare(row: dict[str, Any]) -> Prepared:
            return prepare_one(**_frames.keywords_of(row, engine.manifest, inputs.column, frame))

        def answer(batch: list[Prepared]) -> list[Answer]:
            encoded = engine.encode(batch)
            answers = self._answers(encoded, [b""] * len(batch), settled, options)
            return list(map(self._with_sentence, answers, batch))

        records = _frames.answer_in_batches(inputs.rows, prepare, answer)
        return _frames.to_frame(inputs, records, engine.manifest)

    def _answer(
        self, encoded: Encoded, state: bytes, corrections: Corrections, options: Options
    ) -> Answer:
        return self._answers([encoded], [state], corrections, options)[0]

    def _answers(
        self, batch: list[Encoded], states: list[bytes], corrections: Corrections, options: Options
    ) -> list[Answer]:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        reviews = [self._engine.review(each, corrections, options.get("mode")) for each in batch]
        outcomes = self._engine.decide(reviews)
        advise = self._adviser.prepare(_advice_request(options))
        return list(map(self._named, outcomes, states, map(advise, reviews, outcomes)))

    def _named(self, outcome: Outcome, state: bytes, advice: Advice) -> Answer:
        names, spread = self.schema.concepts, outcome.concept_uncertainty
        return Answer(
            label=self._engine.task.label(outcome),
            probabilities=self._engine.task.probabilities(outcome),
            concepts=dict(zip(names, outcome.concept_probs.tolist(), strict=True)),
            state=state,
            mode=outcome.mode.value,
            trust=outcome.trust,
            shift_score=outcome.shift_score,
            shifted=outcome.shifted,
            low_confidence=outcome.is_below(self._min_confidence),
            overruled=outcome.overruled,
            policy=advice.policy.value if advice.policy else None,
            suggestions=tuple(map(Suggestion, advice.groups, advice.scores)),
            explanation=advice.explanation,
            rule=outcome.rule,
            missing=outcome.missing,
            decision=self._engine.task.decision(outcome),
            refer=bool(outcome.refer_reasons),
            refer_reasons=tuple(outcome.refer_reasons),
            out_of_range=outcome.out_of_range,
            labels=outcome.labels,
            value=outcome.value,
            interval=outcome.interval,
            truncated=outcome.truncated,
            concept_uncertainty=dict(zip(names, spread, strict=True)) if spread else None,
            class_uncertainty=outcome.class_uncertainty,
            likely_mistake=outcome.likely_mistake,
        )


def _advice_request(options: Options) -> AdviceRequest:
    suggest, costs, explain = options.get("suggest"), options.get("costs"), options.get("explain")
    classes = [] if explain is True else [explain] if isinstance(explain, str) else explain or []
    policy = suggest if isinstance(suggest, str) else None
    weight = options.get("cost_weight")
    return AdviceRequest(
        bool(suggest or costs), policy, costs, weight, classes if explain else None
    )


def _listed(corrections: Corrections) -> list[tuple[str, CorrectionValue]]:
    return list(corrections.items() if isinstance(corrections, Mapping) else corrections)


def _state_of(previous: Answer | bytes) -> bytes:
    return previous.state if isinstance(previous, Answer) else bytes(previous)
