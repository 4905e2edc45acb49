"""What a model says about one input."""

from dataclasses import dataclass, field
from typing import NamedTuple

from conceptserve_runtime._advice import Explanation
from conceptserve_runtime._decision import Mode


class Suggestion(NamedTuple):
    """x"""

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
