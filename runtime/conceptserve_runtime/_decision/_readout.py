"""Puts an answer in an expert's terms: measurements in their units, and the rule behind it."""

from collections.abc import Mapping, Sequence

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats
from ._tasks import Outcome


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
