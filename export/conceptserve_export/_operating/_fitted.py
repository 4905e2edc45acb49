"""The settings that a task needs though no user asked: label thresholds, and an interval."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from conceptserve_evaluate._answers import Encoded
from conceptserve_runtime._bundle import AllowedRange, Measure, Schema
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import INTERVAL_COVERAGE, Labels, NumberTask

_HALVINGS, _MANY_CASES = 30, 50
# A label that is less probable than this is never given, however rare it is.
_LEAST_THRESHOLD = 0.05


def f1_threshold(truth: Floats, probs: Floats) -> float:
    """Returns the cut with the best F1 for one class.

    For calibrated probabilities that cut is half the best F1 (Lipton et al., 2014), which is far
    steadier than the best cut of a few cases. That one takes over as the cases grow many.
    """
    order = np.argsort(-probs, kind="stable")
    weight = truth.sum() / (truth.sum() + _MANY_CASES)
    # A row counts up to half by its probability, so that a class with no case has an F1 too.
    soft = ((1 + weight) * truth + (1 - weight) * probs) / 2
    ranked, found = probs[order], soft[order].cumsum()
    halves = found / (np.arange(1, len(order) + 1) + found[-1])
    best = int(halves.argmax())
    observed = (ranked[best] + (ranked[best + 1] if best + 1 < len(order) else 0)) / 2
    cut = weight * observed + (1 - weight) * halves[best]
    return float(np.clip(cut, _LEAST_THRESHOLD, 1 - _LEAST_THRESHOLD))


def interval_tail(task: NumberTask, labels: Labels, answers: Sequence[Floats]) -> float:
    """The largest tail at which the intervals cover enough, however much is corrected.

    This is split conformal prediction, so it asks a little more of few samples.
    """
    wanted = min(math.ceil(INTERVAL_COVERAGE * (len(labels) + 1)) / len(labels), 1)
    safe, unsafe = 0.0, 0.5
    for _ in range(_HALVINGS):
        tail = (safe + unsafe) / 2
        covers = all(task.covers(labels, probs, tail).mean() >= wanted for probs in answers)
        safe, unsafe = (tail, unsafe) if covers else (safe, tail)
    return safe


def fitted_measures(
    schema: Schema, val: Encoded, allowed: Mapping[str, AllowedRange]
) -> dict[str, Measure]:
    """Gives each measured concept the user's limits and unit, and its validation error."""
    measures = {}
    for name, measure in schema.measured.items():
        column = schema.concept_index[name]
        errors = (val.encodings["concept_probs"] - val.concepts)[:, column]
        update = allowed[name].model_dump() if name in allowed else {}
        if len(errors := errors[~np.isnan(errors)]):
            update["error"] = max(round(float(np.sqrt(np.square(errors).mean())), 4), 1e-4)
        measures[name] = measure.model_copy(update=update)
    return measures
