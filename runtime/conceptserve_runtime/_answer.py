"""What a model says about one input."""

from dataclasses import dataclass, field
from typing import NamedTuple

from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._explanations import Explanation
from conceptserve_runtime._guard import SHIFTED_ABOVE
from conceptserve_runtime._modes import Mode
from conceptserve_runtime._schema import Schema


class Suggestion(NamedTuple):
    """A group to ask about. Scores compare only within one answer."""

    group: str
    score: float


@dataclass(frozen=True, eq=False)
class Answer:
    """A label with its probabilities, and the concepts behind it."""

    label: str
    #: Each class's probability, in the order of the model's `classes`.
    probabilities: dict[str, float]
    #: Each concept's probability, after the corrections.
    concepts: dict[str, float]
    #: Pass this, or the whole answer, to `intervene`. As sensitive as the input.
    state: bytes = field(repr=False)
    #: "guarded", "as-trained" or "corrections-only".
    mode: str = Mode.AS_TRAINED.value
    #: 1 when the model decided alone, 0 when the corrections did.
    trust: float = 1.0
    #: How unlike the training data the input is; None without a guard.
    shift_score: float | None = None
    shifted: bool = False
    #: Whether the label's probability is below the model's `min_confidence`.
    low_confidence: bool = False
    #: Whether the head alone would give another label.
    overruled: bool = False
    #: On request: the policy, and the open groups in its order.
    policy: str | None = None
    suggestions: tuple[Suggestion, ...] = ()
    #: On request.
    explanation: Explanation | None = None
    #: From a model that answers through rules: the concepts that its rule for the label needs
    #: present or absent. None if it has no such rule that holds.
    rule: dict[str, bool] | None = None
    #: The features that had no value, and that the model imputed.
    missing: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """Corrections to add to the caller's own, and the answer with them all."""

    corrections: dict[str, bool]
    prediction: Answer


@dataclass(slots=True, eq=False)
class Outcome:
    """An answer as arrays in the schema's order: the server's hot path builds no dictionaries."""

    label_index: int
    class_probs: Floats
    concept_probs: Floats
    trust: float
    head_label_index: int
    mode: Mode
    shift_score: float | None
    rule: dict[str, bool] | None = None
    missing: tuple[str, ...] = ()

    @property
    def shifted(self) -> bool:
        """Whether the input is flagged as unlike the training data."""
        return self.shift_score is not None and self.shift_score > SHIFTED_ABOVE

    @property
    def overruled(self) -> bool:
        """Whether the head alone would give another label."""
        return self.label_index != self.head_label_index

    def is_below(self, confidence: float) -> bool:
        """Whether the label is less probable than that."""
        return confidence > 0 and self.class_probs.item(self.label_index) < confidence

    def named(self, schema: Schema, state: bytes, min_confidence: float) -> Answer:
        """The same answer, by name."""
        return Answer(
            label=schema.classes[self.label_index],
            probabilities=dict(zip(schema.classes, self.class_probs.tolist(), strict=True)),
            concepts=dict(zip(schema.concepts, self.concept_probs.tolist(), strict=True)),
            state=state,
            mode=self.mode.value,
            trust=self.trust,
            shift_score=self.shift_score,
            shifted=self.shifted,
            low_confidence=self.is_below(min_confidence),
            overruled=self.overruled,
            rule=self.rule,
            missing=self.missing,
        )
