"""The logic rule behind a label, for a head with the output `rule_literals`."""

from collections.abc import Sequence

import numpy as np

from conceptserve_runtime._common import Floats


def rule_that_holds(
    literals: Floats, concept_probs: Floats, names: Sequence[str]
) -> dict[str, bool] | None:
    """From 1, -1 or 0 for each concept. A rule that is false of the input explains nothing."""
    named = np.flatnonzero(literals)
    present = literals[named] > 0
    if not len(named) or ((concept_probs[named] > 0.5) != present).any():
        return None
    return dict(zip((names[column] for column in named.tolist()), map(bool, present), strict=True))


def rule_text(rule: dict[str, bool]) -> str:
    """Such as `big AND NOT dark`."""
    return " AND ".join(name if present else f"NOT {name}" for name, present in rule.items())
