"""A comparison as one HTML page: its tables and its plots."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from conceptserve_evaluate._pages import render
from ._results import Comparison, FamilyResult, SetResult, area, verdict

_OF_CONCEPTS: dict[str, Callable[[SetResult], float | None]] = {
    "concept AUC": lambda measured: measured.concept_auc,
    "all corrected": lambda measured: measured.as_trained[-1],
    "curve area": lambda measured: area(measured.as_trained),
    "all corrected, guarded": lambda measured: measured.guarded[-1],
    "curve area, guarded": lambda measured: area(measured.guarded),
}
_MODES = {"as_trained": "as trained", "guarded": "guarded"}
_MAPS_A_ROW = 4
# A reliability bin with fewer samples shows mostly chance.
_LEAST_IN_BIN = 5


def render_report(comparison: Comparison) -> str:
    """Returns the page, which needs no other file and no network."""
    return render(
        Path(__file__).with_name("comparison.html"),
        comparison=comparison,
        figures={name: _figures(comparison, name) for name in comparison.conditions},
        verdict=verdict,
        leakage=_leakage,
        curves=_curves,
        accuracy_by_cost=_accuracy_by_cost,
        reliability=_reliability,
        bottleneck_maps=_bottleneck_maps,
    )


def spread(values: np.ndarray, scale: float = 100, digits: int = 1) -> str:
    """Formats `mean ± standard deviation` over the seeds."""
    if np.isnan(values).any():
        return "-"
    mean = f"{scale * values.mean():.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ± {scale * values.std(ddof=1):.{digits}f}"


def _figures(comparison: Comparison, condition: str) -> list[list[str]]:
    rows = [["family", "accuracy", "its 95% interval", "calibration error", *_OF_CONCEPTS]]
    for entry in comparison.entries:
        over_seeds = partial(entry.over_seeds, condition)
        low, high = 100 * over_seeds(lambda m: m.intervals["task_accuracy"]).mean(axis=0)
        accuracy = spread(over_seeds(lambda measured: measured.as_trained[0]))
        error = spread(over_seeds(lambda measured: measured.calibration_error))
        rows.append([entry.name, accuracy, f"{low:.1f} to {high:.1f}", error])
        for figure in _OF_CONCEPTS.values():
            rows[-1].append(spread(over_seeds(figure)) if entry.takes_corrections else "-")
    bayes = comparison.entries[0].over_seeds(condition, lambda m: (m.bayes[-1], area(m.bayes)))
    rows.append(["Bayes classifier", *"----", spread(bayes[:, 0]), spread(bayes[:, 1]), *"--"])
    return rows


def _leakage(entry: FamilyResult, shifts: Sequence[str]) -> list[str]:
    impurity = np.array([trial.oracle_impurity for trial in entry.trials], dtype=float)
    moved = (entry.over_seeds(name, lambda measured: measured.bottleneck_shift) for name in shifts)
    return [entry.name, spread(impurity), *(spread(values, 1, 2) for values in moved)]


def _curves(comparison: Comparison) -> Figure:
    """Plots the intervention curves, with a row for each set: as trained, and guarded."""
    figure = Figure(figsize=(11, 0.6 + 3.4 * len(comparison.conditions)), layout="constrained")
    grid = figure.subplots(len(comparison.conditions), 2, squeeze=False, sharey="row")
    for condition, row in zip(comparison.conditions, grid, strict=True):
        for (mode, title), axes in zip(_MODES.items(), row, strict=True):
            _draw_curves(axes, comparison.entries, condition, mode)
            axes.set(title=f"{condition}, {title}", xlabel="concept groups corrected")
        row[0].set_ylabel("task accuracy")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _accuracy_by_cost(comparison: Comparison) -> Figure:
    """Plots, for clean data, what a first answer and a correction give against what they cost."""
    figure, clean = Figure(figsize=(11, 4), layout="constrained"), comparison.conditions[0]
    first, corrected = figure.subplots(1, 2)
    for number, entry in enumerate(comparison.entries):
        if not (cost := entry.cost):
            continue
        points = [(first, cost.predict_ms, entry.over_seeds(clean, lambda m: m.as_trained[0]))]
        if entry.takes_corrections:
            areas = entry.over_seeds(clean, lambda measured: area(measured.guarded))
            points.append((corrected, cost.intervene_ms, areas))
        for axes, ms, seeds in points:
            axes.vlines(ms, seeds.min(), seeds.max(), color=_colour(number))
            axes.plot(ms, seeds.mean(), "o", color=_colour(number), label=entry.name)
    first.set(xlabel="milliseconds for a first answer", ylabel="task accuracy")
    corrected.set(xlabel="milliseconds for a correction", ylabel="curve area, guarded")
    for axes in (first, corrected):
        axes.set_xlim(0, 1.05 * axes.get_xlim()[1])
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    figure.legend(*first.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _reliability(comparison: Comparison) -> Figure:
    """Plots accuracy against confidence, for the first seed with nothing corrected."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    row = figure.subplots(1, len(comparison.conditions), squeeze=False, sharey=True)[0]
    for condition, axes in zip(comparison.conditions, row, strict=True):
        axes.plot([0, 1], [0, 1], "k:", label="calibrated")
        for number, entry in enumerate(comparison.entries):
            bins = entry.trials[0].conditions[condition].reliability
            points = [(b.confidence, b.accuracy) for b in bins if b.samples >= _LEAST_IN_BIN]
            axes.plot(*np.reshape(points, (-1, 2)).T, ".-", color=_colour(number), label=entry.name)
        axes.set(title=condition, xlabel="confidence", aspect="equal")
        axes.grid(alpha=0.25)
    row[0].set_ylabel("accuracy")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _bottleneck_maps(comparison: Comparison) -> Figure:
    """Plots each family's t-SNE, before and after every concept is corrected."""
    panels = [
        (f"{entry.name}, {stage}", points)
        for entry in comparison.entries
        if entry.takes_corrections
        for stage, points in entry.trials[0].bottleneck_map.items()
    ]
    rows = max(1, -(-len(panels) // _MAPS_A_ROW))
    figure = Figure(figsize=(11, 0.4 + 2.4 * rows), layout="constrained")
    for position, (title, points) in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, _MAPS_A_ROW, position, xticks=[], yticks=[])
        axes.set_title(title, fontsize=10)
        for number, (condition, xy) in enumerate(points.items()):
            (x, y), marker = np.array(xy).T, "x" if number else "o"
            axes.scatter(x, y, s=12, marker=marker, linewidths=0.8, alpha=0.7, label=condition)
    if panels:
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _draw_curves(axes: Axes, entries: Sequence[FamilyResult], condition: str, mode: str) -> None:
    for number, entry in enumerate(entries):
        colour = _colour(number)
        if not entry.takes_corrections:
            accuracy = entry.over_seeds(condition, lambda measured: measured.as_trained[0]).mean()
            axes.axhline(accuracy, color=colour, linestyle=":", label=entry.name)
            continue
        seeds = entry.over_seeds(condition, lambda measured: getattr(measured, mode))
        steps = np.arange(seeds.shape[1])
        axes.plot(steps, seeds.mean(axis=0), color=colour, label=entry.name)
        axes.fill_between(
            steps, seeds.min(axis=0), seeds.max(axis=0), color=colour, alpha=0.15, lw=0
        )
    bayes = entries[0].over_seeds(condition, lambda measured: measured.bayes).mean(axis=0)
    axes.plot(bayes, "k--", label="Bayes classifier")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.25)


def _colour(number: int) -> tuple[float, float, float, float]:
    """The ten strong colours of tab20, then its ten pale ones."""
    return colormaps["tab20"](2 * (number % 10) + number // 10 % 2)
