"""The model card's plots. Names stay in the page, since a plot's font lacks many scripts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, ScalarFormatter

from conceptserve_evaluate._answers import Decided
from conceptserve_evaluate._measures import Evaluation, wilson
from conceptserve_runtime._decision import INTERVAL_COVERAGE, NumberTask
from ._baselines import Contender

_OURS, _MARK, _GREY = "#14568c", "#b3401d", "#7b8794"
_LINES = ((_OURS, "-", 2.2), ("#d18f00", "--", 1.3), ("#2e8b6b", ":", 1.6))
_BINS = 10
# Below the plot, where its dot cannot be taken for a point of the curve.
_LEGEND: dict[str, Any] = {
    "loc": "outside lower center",
    "ncols": 3,
    "frameon": False,
    "fontsize": 8,
}


def roc(contenders: Sequence[Contender], label: int) -> Figure:
    """Plots one class's ROC curves, and where the first model's decisions lie."""
    from sklearn.metrics import roc_curve

    figure, axes = _square("False alarms (1 - specificity)", "Found (sensitivity)")
    axes.plot([0, 1], [0, 1], color=_GREY, lw=0.8)
    for each, (colour, style, width) in zip(contenders, _LINES, strict=False):
        alarms, found, _ = roc_curve(each.decided.truth[:, label], each.decided.probs[:, label])
        axes.plot(alarms, found, style, color=colour, lw=width, label=each.name)
    own = list(contenders[0].figures.decisions.values())[label]
    _mark(axes, 1 - (own.specificity or 0), own.sensitivity or 0)
    figure.legend(**_LEGEND)
    return figure


def precision_recall(contenders: Sequence[Contender], label: int) -> Figure:
    """Plots one class's precision against its recall, above the class's share of the samples."""
    from sklearn.metrics import precision_recall_curve

    figure, axes = _square("Found (recall)", "Right when it says so (precision)")
    for each, (colour, style, width) in zip(contenders, _LINES, strict=False):
        truth = each.decided.truth[:, label]
        precision, recall, _ = precision_recall_curve(truth, each.decided.probs[:, label])
        axes.step(recall, precision, style, where="post", color=colour, lw=width, label=each.name)
    axes.axhline(truth.mean(), color=_GREY, lw=0.8, label="Guessing")
    own = list(contenders[0].figures.decisions.values())[label]
    if own.precision is not None:
        _mark(axes, own.sensitivity or 0, own.precision)
    figure.legend(**_LEGEND)
    return figure


def calibration(decided: Decided, label: int | None) -> Figure:
    """Plots how often a class, or else the label, was true against the probability given to it."""
    figure, axes = _square("Probability that it gave", "How often that was true")
    if label is None:
        given, true = decided.confidences()
    else:
        given, true = decided.probs[:, label], decided.truth[:, label] > 0
    bins = np.minimum((given * _BINS).astype(int), _BINS - 1)
    axes.plot([0, 1], [0, 1], color=_GREY, lw=0.8)
    for inside in (bins == number for number in np.unique(bins)):
        low, high = wilson(int(true[inside].sum()), int(inside.sum()))
        axes.vlines(given[inside].mean(), low, high, color=_OURS, alpha=0.4)
        axes.plot(given[inside].mean(), true[inside].mean(), "o", color=_OURS, ms=5)
    return figure


def referral_curve(decided: Decided) -> tuple[np.ndarray, np.ndarray]:
    """The share referred and the error of the rest, as ever surer decisions are referred too."""
    always = decided.reasons["shifted"] | decided.reasons["out_of_range"]
    sureness = decided.task.sureness(decided.probs, decided.decisions)[~always]
    order = np.argsort(-sureness, kind="stable")
    # A cut cannot fall between two equal probabilities.
    kept = np.flatnonzero(np.diff(sureness[order], append=-1)) + 1
    errors = np.cumsum(decided.wrong[~always][order])[kept - 1] / kept
    return 1 - kept / len(always), errors


def referral(decided: Decided, result: Evaluation) -> Figure:
    """Plots the referral curve, with the bundle's own point and limit."""
    figure, axes = _axes("Referred to a person", "Wrong among the rest")
    referred, errors = referral_curve(decided)
    # The last few cases say nothing, and one mistake among them would set the scale.
    shown = referred <= max(0.95, result.referred)
    axes.plot(referred[shown], errors[shown], color=_OURS, lw=2)
    if result.max_error is not None:
        axes.axhline(result.max_error, color=_GREY, ls="--", lw=1, label="Its limit")
    if result.accepted_error is not None:
        _mark(axes, result.referred, result.accepted_error)
        figure.legend(**_LEGEND)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(-0.02, 1.02), ylim=(0, max(0.01, axes.get_ylim()[1] * 1.1)))
    return figure


def intervention(result: Evaluation) -> Figure:
    """Plots the accuracy as groups of concepts are corrected."""
    figure, axes = _axes("Groups of concepts corrected", result.metric.capitalize())
    accuracies = [point.accuracy for point in result.curve]
    axes.plot(accuracies, "o-", color=_OURS, ms=4)
    axes.set_ylim(
        max(min(0, *accuracies), min(accuracies) - 0.05), min(1.003, max(accuracies) + 0.05)
    )
    axes.locator_params(axis="x", integer=True)
    return figure


def estimates(decided: Decided) -> Figure:
    """Plots a number's true values against its estimates."""
    figure, axes = _axes("Estimate", "True value")
    axes.yaxis.set_major_formatter(ScalarFormatter())
    strength = min(0.7, 10 / len(decided.labels) ** 0.5)
    axes.plot(decided.decisions, decided.labels, ".", color=_OURS, alpha=strength, ms=4)
    axes.axline((float(decided.decisions.mean()),) * 2, slope=1, color=_GREY, lw=0.8)
    return figure


def coverage(decided: Decided) -> Figure:
    """Plots how often a number's interval holds, in groups of like estimates."""
    figure, axes = _axes("Estimate", "Within the interval")
    assert isinstance(decided.task, NumberTask)
    covered = decided.task.covers(decided.labels, decided.probs)
    axes.axhline(INTERVAL_COVERAGE, color=_GREY, lw=0.8)
    for rows in np.array_split(decided.decisions.argsort(), min(_BINS, len(covered) // 30 + 1)):
        middle = decided.decisions[rows].mean()
        axes.vlines(middle, *wilson(int(covered[rows].sum()), len(rows)), color=_OURS, alpha=0.4)
        axes.plot(middle, covered[rows].mean(), "o", color=_OURS, ms=5)
    axes.set_ylim(0, 1.02)
    return figure


def _axes(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.8, 4.1), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return figure, axes


def _square(across: str, up: str) -> tuple[Figure, Axes]:
    figure, axes = _axes(across, up)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return figure, axes


def _mark(axes: Axes, across: float, up: float) -> None:
    axes.plot(across, up, "o", color=_MARK, ms=9, mec="white", label="As served", clip_on=False)
