"""What the clients return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

#: As a correction's value: the person cannot judge this concept, or this whole group.
CANNOT_JUDGE = "cannot-judge"


class Suggestion(NamedTuple):
    """A concept group to ask about.

    Attributes:
        group: Its name.
        score: Higher is asked first. Scores compare only within one prediction.
    """

    group: str
    score: float


@dataclass(frozen=True, kw_only=True)
class ClassExplanation:
    """The parts of one class's score.

    Its logit, less the mean logit, is `baseline + bypass + sum(contributions)`. A number has one
    of these, named "value", whose parts are in the label's unit.

    Attributes:
        contributions: What each concept's value adds, against an undecided 0.5.
        changes: How far the corrections moved each contribution; only those that moved.
        bypass: What the input adds without going through any concept's value.
        bypass_share: The size of `bypass`, over that plus the sizes of the contributions.
        baseline: The part that is the same for every input.
        uncorrected_probability: The class's probability with nothing corrected, in the same mode.
    """

    contributions: dict[str, float]
    changes: dict[str, float]
    bypass: float
    bypass_share: float
    baseline: float
    uncorrected_probability: float


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why the model's head scores the classes as it does.

    Attributes:
        classes: The explanation of each class that was asked for.
        head_label: The head's own label, which is not the prediction's if that is `overruled`.
        uncorrected_label: The label with nothing corrected.
    """

    classes: dict[str, ClassExplanation]
    head_label: str
    uncorrected_label: str


@dataclass(frozen=True, kw_only=True)
class MemoryEntry:
    """The corrections that a person confirmed for one input.

    Attributes:
        id: What `forget` takes.
        model: The model's name.
        model_id: The model's id.
        input_digest: Identifies the input, as in the audit log.
        corrections: Ready for `intervene`.
        created: When it was stored.
        similarity: When recalled, the cosine between the two inputs' embeddings.
    """

    id: int
    model: str
    model_id: str
    input_digest: str
    corrections: dict[str, bool | float | str]
    created: datetime
    similarity: float | None


class _Maps(NamedTuple):
    concepts: dict[str, list[list[float]]]
    classes: dict[str, list[list[float]]]


class HeatMaps(_Maps):
    """Where the model looks. Each map is rows of numbers from 0 to 1, over the picture it saw.

    A signal's map has one row, of equal stretches of time. A text's has one row, of `spans`, and a
    graph's one row, of its nodes in the order of its file.

    Attributes:
        concepts: Each concept's map.
        classes: Each class's map.
        spans: For a text, each column's `(start, end)`, to slice the text with.
    """

    # Not a field, so that `concepts, classes = maps` holds for every kind of input.
    spans: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A label with its probabilities, and the concepts behind it.

    Attributes:
        label: The most probable class. For a number, `value` as text.
        probabilities: Each class's probability, in the order of the model's `classes`.
        concepts: Each concept's probability, after the corrections. A measured concept has its
            value, in its own unit.
        state: Pass this, or the whole prediction, to `intervene`. As sensitive as the input.
        model: The name of the model that answered.
        model_id: Its id.
        prediction_id: The same for a prediction and all its corrections.
        version: The model's version; empty if it is served without versions.
        mode: "guarded", "as-trained" or "corrections-only".
        trust: 1 when the model decided alone, 0 when the corrections did.
        shift_score: How unlike the training data the input is; None without a guard.
        shifted: Whether that score flags the input.
        low_confidence: Whether the label's probability is below the server's `min_confidence`.
        overruled: Whether the model's head alone would give another label.
        rule: From a model that answers through rules, the concepts that its rule for the label
            needs present or absent. None if it has no such rule that holds.
        policy: For `suggest=`, the policy that ranked the groups.
        suggestions: For `suggest=`, the open groups in the policy's order.
        explanation: For `explain=`, each concept's contribution.
        recalled: For `recall=`, entries for similar inputs, the closest first. None is applied.
        missing: The features that had no value, and that the model imputed.
        decision: The class to act on, by the model's thresholds. Without any, it is `label`.
            For multi-label, `labels` joined by ";", or "none".
        refer: Whether a person should decide.
        refer_reasons: Why: "shifted", "uncertain" or "out_of_range".
        out_of_range: The features and measured concepts that are far outside the training data.
        heat_maps: For `heat_maps=`, where each concept and class is seen.
        corrections: Those that this answer was asked with.
        labels: For multi-label, the classes that apply.
        value: For a number, the estimate.
        interval: For a number, the two ends of the estimate's 90% interval.
        truncated: Whether the text was too long, so that the model read only its start.
        concept_uncertainty: From `probcbm`, each concept's variance; 0 once it is corrected.
        class_uncertainty: From `probcbm`, the variance that the uncorrected concepts leave.
        likely_mistake: From a bundle that detects mistakes, whether the model got inputs like
            this one wrong in validation.
        sentence: From `predict`, for a model with a captioner, the text that the answer rests
            on. To correct it, give `predict` the edited `text`.
    """

    label: str
    probabilities: dict[str, float]
    concepts: dict[str, float]
    state: bytes = field(repr=False)
    model: str
    model_id: str
    prediction_id: str
    version: str = ""
    mode: str = "as-trained"
    trust: float = 1.0
    shift_score: float | None = None
    shifted: bool = False
    low_confidence: bool = False
    overruled: bool = False
    rule: dict[str, bool] | None = None
    policy: str | None = None
    suggestions: tuple[Suggestion, ...] = ()
    explanation: Explanation | None = None
    recalled: tuple[MemoryEntry, ...] = ()
    missing: tuple[str, ...] = ()
    decision: str = ""
    refer: bool = False
    refer_reasons: tuple[str, ...] = ()
    out_of_range: tuple[str, ...] = ()
    heat_maps: HeatMaps | None = field(default=None, repr=False)
    corrections: dict[str, Any] = field(default_factory=dict, compare=False)
    labels: tuple[str, ...] = ()
    value: float | None = None
    interval: tuple[float, float] | None = None
    truncated: bool = False
    concept_uncertainty: dict[str, float] | None = None
    class_uncertainty: float | None = None
    likely_mistake: bool = False
    sentence: str = ""


@dataclass(frozen=True)
class Counterfactual:
    """Corrections that would lead to another label.

    Attributes:
        corrections: Those to add to the caller's own.
        prediction: The answer with them all.
        proposed: Whether they come from the model itself, and not from the search.
        proposal: If so, all that it proposed, which also gives the class. `corrections` is the
            part that is needed.
    """

    corrections: dict[str, bool | float]
    prediction: Prediction
    proposed: bool = False
    proposal: dict[str, bool | float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ConceptGroup:
    """Concepts that a person is asked about together.

    Attributes:
        name: The group's name.
        concepts: Its members' full names.
        exclusive: Whether exactly one of them is present.
    """

    name: str
    concepts: tuple[str, ...]
    exclusive: bool


class FeatureRange(NamedTuple):
    """The values of one numeric feature, or of one measured concept.

    Attributes:
        lowest: The lowest in the training data.
        highest: The highest in the training data.
        min: A lower value is refused. None is no limit.
        max: A higher value is refused. None is no limit.
        unit: Empty if it is not known.
    """

    lowest: float
    highest: float
    min: float | None
    max: float | None
    unit: str


class TextInput(NamedTuple):
    """The text that a model takes.

    Attributes:
        max_tokens: It reads this many, and a prediction is `truncated` if there were more.
        max_characters: A longer text is refused.
    """

    max_tokens: int
    max_characters: int


class SignalInput(NamedTuple):
    """The recording that a model takes. The server converts others to it.

    Attributes:
        channels: A recording needs each of these, in any order.
        units: Each channel's unit; empty if it is not known.
        rate: The samples a second; 0 if the training files did not say.
        seconds: The length that a recording must have; 0 if `rate` is.
        max_bytes: Larger files are refused.
    """

    channels: tuple[str, ...]
    units: tuple[str, ...]
    rate: float
    seconds: float
    max_bytes: int


class GraphInput(NamedTuple):
    """The graph that a model takes.

    Attributes:
        node_features: The length of each node's `features`.
        edge_features: The length of each edge's `features`.
        directed: Whether it reads the direction of edges.
        feature_names: Those of the nodes' features; empty if the training files did not say.
        max_nodes: A graph with more is refused.
        max_edges: A graph with more is refused.
        max_bytes: A larger file is refused.
    """

    node_features: int
    edge_features: int
    directed: bool
    feature_names: tuple[str, ...]
    max_nodes: int
    max_edges: int
    max_bytes: int


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A served model's inputs and outputs.

    Attributes:
        name: What callers ask for.
        model_id: Models with the same id accept each other's states.
        family: The kind of concept model, such as "mixcem".
        precision: "fp32", "fp16" or "int8".
        device: Where the encoder runs.
        classes: The labels that it can give. For a number, the points of its distribution.
        concepts: The concepts that it reports.
        groups: The concepts, as a person is asked about them.
        image_size: The (height, width) that the server resizes images to; None if it takes none.
        feature_names: Empty if it takes no row. A category is listed as `column::category`.
        capabilities: Its optional parts, such as "guard", "contributions" and "memory".
        version: This version; empty for a model that is served without versions.
        versions: All the versions that can be pinned.
        digest: Identifies the bundle, as in the audit log.
        thresholds: By class, the probability from which it is the decision.
        max_error: The error rate that its referral of uncertain answers aims to stay within.
        feature_ranges: By numeric feature, where the bundle knows it.
        task: "class", "grade", "multi-label" or "number".
        measured: The concepts that are numbers, each with its range and unit.
        text: Set if it takes a text.
        signal: Set if it takes a signal.
        graph: Set if it takes a graph.
        unchecked_concepts: Those that no labels have shown to mean what their names say.
        concept_checks: By checked concept from a phrase or from discovery, its ROC AUC.
    """

    name: str
    model_id: str
    family: str
    precision: str
    device: str
    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    groups: tuple[ConceptGroup, ...]
    image_size: tuple[int, int] | None
    feature_names: tuple[str, ...]
    capabilities: tuple[str, ...]
    version: str = ""
    versions: tuple[str, ...] = ()
    digest: str = ""
    thresholds: dict[str, float] = field(default_factory=dict, hash=False)
    max_error: float | None = None
    feature_ranges: dict[str, FeatureRange] = field(default_factory=dict, hash=False)
    task: str = "class"
    measured: dict[str, FeatureRange] = field(default_factory=dict, hash=False)
    text: TextInput | None = None
    signal: SignalInput | None = None
    graph: GraphInput | None = None
    unchecked_concepts: tuple[str, ...] = ()
    concept_checks: dict[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """What one expert settled on.

    Attributes:
        number: Counts a case's confirmations from 1. `confirm` takes it as `replaces`.
        label: The expert's class, classes joined by ";", or number as text.
        corrections: What the expert said of the concepts.
        reviewer: The name of the expert's key or certificate.
        created: When it was stored.
    """

    number: int
    label: str
    corrections: dict[str, bool | float | str]
    reviewer: str
    created: datetime


@dataclass(frozen=True, kw_only=True)
class Case:
    """An input in the server's case store, with its answer and what experts made of it.

    Attributes:
        key: The store's name for it, which `get_case` takes.
        case_id: The `case_id` that `predict` was given.
        input_digest: Identifies the input, as in the audit log.
        caller: Who called `predict`.
        created: When the input first came.
        status: "open", "confirmed" or "disputed".
        prediction: The model's answer. It has its `state` only from `get_case`.
        confirmation: The one that counts. None while the case is open.
        dissents: The confirmations that disagree with it, and are not settled.
        superseded: Those that were replaced or settled.
    """

    key: str
    case_id: str
    input_digest: str
    caller: str
    created: datetime
    status: str
    prediction: Prediction
    confirmation: Confirmation | None
    dissents: tuple[Confirmation, ...]
    superseded: tuple[Confirmation, ...]
