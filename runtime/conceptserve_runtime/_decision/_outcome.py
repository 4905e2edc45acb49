"""One input's answer, and the rule behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats
from ._guard import SHIFTED_ABOVE, Mode

REFER_REASONS = ("shifted", "uncertain", "out_of_range")


@dataclass(slots=True, eq=False)
class Outcome:
    """One input's answer, as arrays in the schema's order, which spares the server dictionaries."""

    label_index: int
    class_probs: Floats
    #: A measured concept is in its own unit.
    concept_probs: Floats
    trust: float
    head_label_index: int
    mode: Mode
    shift_score: float | None
    decision_index: int
    uncertain: bool = False
    out_of_range: tuple[str, ...] = ()
    rule: dict[str, bool] | None = None
    missing: tuple[str, ...] = ()
    #: Whether the model read only the start of a text.
    truncated: bool = False
    #: For multi-label: the classes that apply.
    labels: tuple[str, ...] = ()
    #: For a number: the estimate and its interval.
    value: float | None = None
    interval: tuple[float, float] | None = None
    #: `overruled`, for a task whose label is not one class.
    head_differs: bool | None = None
    #: For such a task, what `is_below` goes by.
    confidence: float | None = None

    @property
    def shifted(self) -> bool:
        """Whether the input is flagged as unlike the training data."""
        return self.shift_score is not None and self.shift_score > SHIFTED_ABOVE

    @property
    def refer_reasons(self) -> tuple[str, ...]:
        """Why a person should decide. Empty if the decision can be acted on."""
        reasons = self.shifted, self.uncertain, self.out_of_range
        return tuple(compress(REFER_REASONS, reasons)) if any(reasons) else ()

    @property
    def overruled(self) -> bool:
        """Whether the head alone would give another label."""
        differs = self.head_differs
        return self.label_index != self.head_label_index if differs is None else differs

    def is_below(self, confidence: float) -> bool:
        """Whether the label is less probable than that."""
        if self.confidence is not None:
            return self.confidence < confidence
        return confidence > 0 and self.class_probs.item(self.label_index) < confidence


def show_measured(schema: Schema, outcome: Outcome, given: Mapping[int, float]) -> None:
    """Puts the measured concepts in their units, and names those `given` far outside a range."""
    outcome.concept_probs = schema.amounts(outcome.concept_probs)
    for column, amount in sorted(given.items()):
        outcome.concept_probs[column] = amount
        if schema._measures[column].is_far_outside(amount):
            outcome.out_of_range += (schema.concepts[column],)


def rule_that_holds(
    literals: Floats, concept_probs: Floats, names: Sequence[str]
) -> dict[str, bool] | None:
    """Returns the label's rule, from 1, -1 or 0 for each concept, if it is true of the input."""
    named = np.flatnonzero(literals)
    present = literals[named] > 0
    if not len(named) or ((concept_probs[named] > 0.5) != present).any():
        return None
    return dict(zip((names[column] for column in named.tolist()), map(bool, present), strict=True))


def rule_text(rule: dict[str, bool]) -> str:
    """Writes a rule out, such as `big AND NOT dark`."""
    return " AND ".join(name if present else f"NOT {name}" for name, present in rule.items())
