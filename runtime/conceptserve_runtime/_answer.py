"""What a model says about one input."""

from dataclasses import dataclass, field

from conceptserve_runtime._advice import Explanation, Suggestion
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._decision import Mode, Outcome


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


def named(outcome: Outcome, schema: Schema, state: bytes, min_confidence: float) -> Answer:
    """The same answer, by name."""
    return Answer(
        label=schema.classes[outcome.label_index],
        probabilities=dict(zip(schema.classes, outcome.class_probs.tolist(), strict=True)),
        concepts=dict(zip(schema.concepts, outcome.concept_probs.tolist(), strict=True)),
        state=state,
        mode=outcome.mode.value,
        trust=outcome.trust,
        shift_score=outcome.shift_score,
        shifted=outcome.shifted,
        low_confidence=outcome.is_below(min_confidence),
        overruled=outcome.overruled,
        rule=outcome.rule,
        missing=outcome.missing,
    )
