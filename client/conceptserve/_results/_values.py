"""What the clients return."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

#: As a correction's value: the person cannot judge this concept, or this whole group.
CANNOT_JUDGE = "cannot-judge"


class Suggestion(NamedTuple):
    """A group to ask about. Scores compare only within one prediction."""

    group: str
    score: float


@dataclass(frozen=True, kw_only=True)
class ClassExplanation:
    """A class's logit, less the mean logit, is `baseline + bypass + sum(contributions)`."""

    #: What each concept's value adds, against an undecided 0.5.
    contributions: dict[str, float]
    #: How far the corrections moved each contribution; only those that moved.
    changes: dict[str, float]
    #: What the input adds without going through any concept's value.
    bypass: float
    #: The size of `bypass`, over that plus the sizes of the contributions.
    bypass_share: float
    baseline: float
    #: The class's probability with nothing corrected, in the same mode.
    uncorrected_probability: float


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Explains the head, whose label is not the prediction's if that is `overruled`."""

    classes: dict[str, ClassExplanation]
    head_label: str
    uncorrected_label: str


@dataclass(frozen=True, kw_only=True)
class MemoryEntry:
    """What a person confirmed for one input."""

    id: int
    model: str
    model_id: str
    input_digest: str
    #: Ready for `intervene`.
    corrections: dict[str, bool | float | str]
    created: datetime
    #: When recalled: the cosine between the two inputs' embeddings.
    similarity: float | None


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """A label with its probabilities, and the concepts behind it."""

    label: str
    #: Each class's probability, in the order of the model's `classes`.
    probabilities: dict[str, float]
    #: Each concept's probability, after the corrections.
    concepts: dict[str, float]
    #: Pass this, or the whole prediction, to `intervene`. As sensitive as the input.
    state: bytes = field(repr=False)
    #: The name and the id of the model that answered.
    model: str
    model_id: str
    #: The same for a prediction and all its corrections.
    prediction_id: str
    #: Empty for a model that is served without versions.
    version: str = ""
    #: "guarded", "as-trained" or "corrections-only".
    mode: str = "as-trained"
    #: 1 when the model decided alone, 0 when the corrections did.
    trust: float = 1.0
    #: How unlike the training data the input is; None without a guard.
    shift_score: float | None = None
    shifted: bool = False
    #: Whether the label's probability is below the server's `min_confidence`.
    low_confidence: bool = False
    #: Whether the model's head alone would give another label.
    overruled: bool = False
    #: From a model that answers through rules: the concepts that its rule for the label needs
    #: present or absent. None if it has no such rule that holds.
    rule: dict[str, bool] | None = None
    #: For `suggest=`: the policy, and the open groups in its order.
    policy: str | None = None
    suggestions: tuple[Suggestion, ...] = ()
    #: For `explain=`.
    explanation: Explanation | None = None
    #: For `recall=`: entries for similar inputs, the closest first. None has been applied.
    recalled: tuple[MemoryEntry, ...] = ()
    #: The features that had no value, and that the model imputed.
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Counterfactual:
    """Corrections to add to the caller's own, and the answer with them all."""

    corrections: dict[str, bool]
    prediction: Prediction


@dataclass(frozen=True, kw_only=True)
class ConceptGroup:
    """Concepts that a person is asked about together. If exclusive, exactly one is present."""

    name: str
    concepts: tuple[str, ...]
    exclusive: bool


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """What a served model takes and says."""

    name: str
    #: Models with the same id accept each other's states.
    model_id: str
    family: str
    precision: str
    device: str
    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    groups: tuple[ConceptGroup, ...]
    #: The (height, width) that the server resizes images to; None for a table model.
    image_size: tuple[int, int] | None
    #: Empty for an image model. A column of categories is listed as `column::category`.
    feature_names: tuple[str, ...]
    capabilities: tuple[str, ...]
    #: This version, and all that can be pinned. Empty for a model served without versions.
    version: str = ""
    versions: tuple[str, ...] = ()
    #: Identifies the bundle, as in the audit log.
    digest: str = ""
