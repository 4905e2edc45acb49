"""Scores decisions and referrals, for a whole set and for its subgroups."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from conceptserve_dataio._columns import Subgroups
from conceptserve_evaluate._answers import Decided
from conceptserve_runtime._common import Floats
from ._metrics import Interval, auc_interval, concept_auc, rate, rate_intervals, wilson
from ._tasks import task_figures, task_intervals

#: A subgroup with fewer samples is marked `small`.
SMALL = 30
#: With fewer samples of a class, a subgroup says little about that class.
FEW_CASES = 10
_RECALLS = np.arange(1, 21) / 20


@dataclass(frozen=True)
class DecisionFigures:
    """How `decision` does for one class against the rest. A rate of no samples is None."""

    samples: int
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    #: Of the class, and decided otherwise.
    missed: int
    #: The missed ones that no person would see.
    missed_not_referred: int
    #: Of another class, and decided as this one.
    false_alarms: int
    intervals: dict[str, Interval]


@dataclass(frozen=True)
class PrecisionRecall:
    """One class's average precision, and the best precision that reaches each recall."""

    average_precision: float
    recall: list[float]
    precision: list[float]


@dataclass(frozen=True, kw_only=True)
class GroupFigures:
    """The figures of some samples, with nothing corrected. `Evaluation` describes them."""

    samples: int
    small: bool
    task_accuracy: float
    task_auc: float | None
    decisions: dict[str, DecisionFigures]
    referred: float
    accepted_error: float | None
    intervals: dict[str, Interval]
    kappa: float | None = None
    f1: float | None = None
    r2: float | None = None
    coverage: float | None = None
    mean_absolute_error: float | None = None
    interval_width: float | None = None


def decision_figures(decided: Decided) -> dict[str, DecisionFigures]:
    """Counts each class's hits, misses and false alarms."""
    figures, columns = {}, (decided.truth.T > 0, decided.called.T > 0)
    for name, members, called in zip(decided.classes, *columns, strict=True):
        wrong = members != called
        size, missed, alarms = (int(f.sum()) for f in (members, members & wrong, called & wrong))
        others = len(wrong) - size
        counts = {
            "sensitivity": (size - missed, size),
            "specificity": (others - alarms, others),
            "precision": (size - missed, size - missed + alarms),
        }
        figures[name] = DecisionFigures(
            samples=size,
            **{figure: rate(*pair) for figure, pair in counts.items()},
            missed=missed,
            missed_not_referred=int((members & wrong & ~decided.referred).sum()),
            false_alarms=alarms,
            intervals=rate_intervals(counts),
        )
    return figures


def group_figures(decided: Decided, seed: int) -> GroupFigures:
    """Measures the label, the decisions and the referrals of one or more samples."""
    size, accepted = len(decided.labels), ~decided.referred
    task, counts = decided.task, {"referred": (int(decided.referred.sum()), size)}
    accuracy = task.accuracy(decided.labels, decided.probs)
    if task.is_discrete:
        counts["task_accuracy"] = round(accuracy * size), size
        counts["accepted_error"] = int(decided.wrong[accepted].sum()), int(accepted.sum())
    truth, probs = _ranked(decided)
    auc = concept_auc(truth, probs)
    intervals = rate_intervals(counts) | task_intervals(decided, seed)
    if "coverage" in (own := task_figures(decided)):  # A bootstrap is sure of 2 out of 2.
        intervals["coverage"] = wilson(round(own["coverage"] * size), size)
    if not math.isnan(auc):
        intervals["task_auc"] = auc_interval(truth, probs, seed)
    return GroupFigures(
        samples=size,
        small=size < SMALL,
        task_accuracy=accuracy,
        task_auc=None if math.isnan(auc) else auc,
        decisions=decision_figures(decided),
        referred=float(decided.referred.mean()),
        accepted_error=rate(*counts.get("accepted_error", (0, 0))),
        intervals=intervals,
        **own,
    )


def headline_figures(decided: Decided) -> dict[str, float]:
    """The label's accuracy, its AUC and the task's own figures, with no intervals."""
    figures = {
        "task_accuracy": decided.task.accuracy(decided.labels, decided.probs),
        "task_auc": concept_auc(*_ranked(decided)),
    }
    return {n: value for n, value in figures.items() if not math.isnan(value)} | task_figures(
        decided
    )


def _ranked(decided: Decided) -> tuple[Floats, Floats]:
    """The truth and the probability of each class that counts in the AUC."""
    # Of two classes that exclude each other, the second's curve says all.
    count = len(decided.classes)
    scored = slice(1 if count == 2 and decided.task.is_exclusive else 0, count)
    return decided.truth[:, scored], decided.probs[:, scored]


def subgroup_figures(
    decided: Decided, columns: Mapping[str, Subgroups], seed: int
) -> dict[str, dict[str, GroupFigures]]:
    """Measures each subgroup that has a sample, by column and value."""
    return {
        column: {
            names[at]: group_figures(decided.take(np.flatnonzero(of_rows == at)), seed)
            for at in np.unique(of_rows).tolist()
        }
        for column, (names, of_rows) in columns.items()
    }


def precision_recall(decided: Decided) -> dict[str, PrecisionRecall]:
    """The precision-recall curve of each class that has a sample."""
    from sklearn.metrics import average_precision_score, precision_recall_curve

    curves = {}
    for name, truth, probs in zip(decided.classes, decided.truth.T, decided.probs.T, strict=False):
        if truth.any():
            precision, recall, _ = precision_recall_curve(truth, probs)
            best = [float(precision[recall >= least].max()) for least in _RECALLS]
            average = min(1.0, float(average_precision_score(truth, probs)))
            curves[name] = PrecisionRecall(average, _RECALLS.tolist(), best)
    return curves
