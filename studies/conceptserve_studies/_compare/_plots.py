"""A comparison's plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ._results import Comparison, Entry

_MODES = {"as_trained": "as trained", "guarded": "guarded"}
_MAPS_A_ROW = 4
# A reliability bin with fewer samples shows mostly chance.
_LEAST_IN_BIN = 5


def curves(comparison: Comparison) -> Figure:
    """A row for each condition: as trained on the left, guarded on the right."""
    figure = Figure(figsize=(11, 0.6 + 3.4 * len(comparison.conditions)), layout="constrained")
    grid = figure.subplots(len(comparison.conditions), 2, squeeze=False, sharey="row")
    for condition, row in zip(comparison.conditions, grid, strict=True):
        for (mode, title), axes in zip(_MODES.items(), row, strict=True):
            _draw_curves(axes, comparison.entries, condition, mode)
            axes.set(title=f"{condition}, {title}", xlabel="concept groups corrected")
        row[0].set_ylabel("task accuracy")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def reliability(comparison: Comparison) -> Figure:
    """Accuracy against confidence, for the first seed with nothing corrected."""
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


def bottleneck_maps(comparison: Comparison) -> Figure:
    """For each family, a t-SNE before and after every concept is corrected."""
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


def _draw_curves(axes: Axes, entries: Sequence[Entry], condition: str, mode: str) -> None:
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
