"""The figures that only one task has, and those of measured concepts."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conceptserve_evaluate._answers import Decided
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, Indices
from conceptserve_runtime._decision import NumberTask
from ._metrics import Interval, confusion_matrix

_RESAMPLES = 200
#: Gives the figures of some rows, which may repeat. One that they cannot have is left out.
_Scorer = Callable[[Indices], dict[str, float]]


@dataclass(frozen=True)
class MeasuredFigures:
    """How near a measured concept's estimates are, on the `samples` that have its value."""

    samples: int
    r2: float | None
    mean_absolute_error: float | None
    unit: str


def task_figures(decided: Decided) -> dict[str, float]:
    """Returns the task's own figures, by their names in `Evaluation`."""
    make = _SCORERS.get(decided.task.name)
    return make(decided)(np.arange(len(decided.labels))) if make else {}


def task_intervals(decided: Decided, seed: int) -> dict[str, Interval]:
    """Bootstraps the 95% interval of each of those figures."""
    if not (make := _SCORERS.get(decided.task.name)):
        return {}
    score, size, draws = make(decided), len(decided.labels), defaultdict(list)
    random = np.random.default_rng([seed, 4])
    for _ in range(_RESAMPLES):
        for name, value in score(random.integers(0, size, size)).items():
            draws[name].append(value)
    ends = {name: np.quantile(values, (0.025, 0.975)).tolist() for name, values in draws.items()}
    return {name: (low, high) for name, (low, high) in ends.items()}


def measured_figures(schema: Schema, amounts: Floats, levels: Floats) -> dict[str, MeasuredFigures]:
    """Scores the predicted `levels` [N, K] against the true `amounts`."""
    figures = {}
    for name, measure in schema.measured.items():
        column = schema.concept_index[name]
        known = ~np.isnan(amounts[:, column])
        found = _errors(amounts[known, column], measure.amount(levels[known, column]))
        figures[name] = MeasuredFigures(
            int(known.sum()), found.get("r2"), found.get("mean_absolute_error"), measure.unit
        )
    return figures


def _errors(truth: np.ndarray, estimates: np.ndarray) -> dict[str, float]:
    if not len(truth):
        return {}
    truth = truth.astype(np.float64)
    figures = {"mean_absolute_error": float(np.abs(estimates - truth).mean())}
    if np.ptp(truth):
        figures["r2"] = float(1 - np.square(estimates - truth).mean() / truth.var())
    return figures


def _of_grades(decided: Decided) -> _Scorer:
    grades, predicted = np.arange(len(decided.classes)), decided.task.labels(decided.probs)
    distances = np.square(grades[:, None] - grades)

    def score(rows: Indices) -> dict[str, float]:
        counts = confusion_matrix(decided.labels[rows], predicted[rows], len(grades))
        by_chance = (np.outer(counts.sum(axis=1), counts.sum(axis=0)) * distances).sum() / len(rows)
        return {"kappa": float(1 - (counts * distances).sum() / by_chance)} if by_chance else {}

    return score


def _of_findings(decided: Decided) -> _Scorer:
    hits, either = 2 * decided.truth * decided.called, decided.truth + decided.called

    def score(rows: Indices) -> dict[str, float]:
        # A class that is neither there nor named has no F1.
        totals = either[rows].sum(axis=0)
        each = hits[rows].sum(axis=0)[totals > 0] / totals[totals > 0]
        return {"f1": float(each.mean())} if len(each) else {}

    return score


def _of_numbers(decided: Decided) -> _Scorer:
    task = decided.task
    assert isinstance(task, NumberTask)
    covered = task.covers(decided.labels, decided.probs)
    widths = np.diff(task.intervals(decided.probs))

    def score(rows: Indices) -> dict[str, float]:
        return _errors(decided.labels[rows], decided.decisions[rows]) | {
            "coverage": float(covered[rows].mean()),
            "interval_width": float(widths[rows].mean()),
        }

    return score


_SCORERS = {"grade": _of_grades, "multi-label": _of_findings, "number": _of_numbers}
