"""A comparison as one HTML page."""

from collections.abc import Callable

import numpy as np

from conceptserve_studies._pages import Markup, page, picture, table, tag
from . import _plots
from ._results import Comparison, Entry, Measured, area
from ._verdicts import verdict

_OF_CONCEPTS: dict[str, Callable[[Measured], float | None]] = {
    "concept AUC": lambda measured: measured.concept_auc,
    "all corrected": lambda measured: measured.as_trained[-1],
    "curve area": lambda measured: area(measured.as_trained),
    "all corrected, guarded": lambda measured: measured.guarded[-1],
    "curve area, guarded": lambda measured: area(measured.guarded),
}


def render_report(comparison: Comparison) -> str:
    """Needs no other file and no network."""
    first = comparison.entries[0]
    samples = first.trials[0].conditions[comparison.conditions[0]].samples
    return page(
        f"Concept models on {comparison.data}",
        tag(
            "p",
            f"{samples} samples of the {comparison.split} split; mean ± standard deviation over "
            f"{len(first.trials)} seed(s), in percent. "
            + ("The backbone was frozen. " if comparison.frozen_backbone else "")
            + "An expert who is always right corrects one group of concepts after another, in a "
            "random order. The Bayes classifier sees only those corrections, never the input: "
            "a model that ends below it is overruling the expert.",
        ),
        tag("h2", "Do corrections still help?"),
        *(
            _verdicts(comparison, name)
            for name in comparison.conditions[1:] or comparison.conditions
        ),
        tag("h2", "Intervention curves"),
        picture(lambda: _plots.curves(comparison), "Accuracy against the groups corrected"),
        tag("h2", "Figures"),
        *(_figures(comparison, name) for name in comparison.conditions),
        tag("h2", "Calibration"),
        picture(lambda: _plots.reliability(comparison), "Reliability diagram"),
        tag("h2", "Leakage"),
        _leakage(comparison),
        tag("h3", "The bottlenecks, by t-SNE"),
        tag("p", "Shifted points that stay apart when corrected are beyond the expert's reach."),
        picture(lambda: _plots.bottleneck_maps(comparison), "t-SNE of the bottlenecks"),
        _choices(comparison),
    )


def spread(values: np.ndarray, scale: float = 100, digits: int = 1) -> str:
    """`mean ± standard deviation` over the seeds."""
    if np.isnan(values).any():
        return "-"
    mean = f"{scale * values.mean():.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ± {scale * values.std(ddof=1):.{digits}f}"


def _verdicts(comparison: Comparison, condition: str) -> Markup:
    rows = []
    for entry in _correctable(comparison):
        both = verdict(entry, condition, "as_trained"), verdict(entry, condition, "guarded")
        rows.append([entry.name, *(tag("td", each.text, style=each.grade) for each in both)])
    return tag("section", tag("h3", condition), table(["family", "as trained", "guarded"], rows))


def _figures(comparison: Comparison, condition: str) -> Markup:
    rows = []
    for entry in comparison.entries:
        low, high = entry.over_seeds(condition, lambda m: m.intervals["task_accuracy"]).mean(axis=0)
        rows.append(
            [
                entry.name,
                spread(entry.over_seeds(condition, lambda measured: measured.as_trained[0])),
                f"{100 * low:.1f} to {100 * high:.1f}",
                spread(entry.over_seeds(condition, lambda measured: measured.calibration_error)),
                *(
                    spread(entry.over_seeds(condition, figure)) if entry.takes_corrections else "-"
                    for figure in _OF_CONCEPTS.values()
                ),
            ]
        )
    bayes = comparison.entries[0].over_seeds(condition, lambda m: (m.bayes[-1], area(m.bayes)))
    rows.append(["Bayes classifier", *"----", spread(bayes[:, 0]), spread(bayes[:, 1]), *"--"])
    header = ["family", "accuracy", "its 95% interval", "calibration error", *_OF_CONCEPTS]
    return tag("section", tag("h3", condition), table(header, rows), style="figures")


def _leakage(comparison: Comparison) -> Markup:
    shifts = comparison.conditions[1:]
    rows = (
        [
            entry.name,
            spread(np.array([trial.oracle_impurity for trial in entry.trials], dtype=float)),
            *(
                spread(entry.over_seeds(name, lambda m: m.bottleneck_shift), 1, 2)
                for name in shifts
            ),
        ]
        for entry in _correctable(comparison)
    )
    explanation = (
        "Oracle impurity is what a concept's representation says about other concepts, beyond what "
        "its true value does. The bottleneck shift is how far a shift moves the fully corrected "
        "bottleneck, in units of its spread on clean data. Lower is better for both."
    )
    header = ["family", "oracle impurity", *(f"bottleneck shift, {name}" for name in shifts)]
    return tag("section", tag("p", explanation), table(header, rows))


def _choices(comparison: Comparison) -> Markup:
    rows = [
        [entry.name, ", ".join(f"{name} = {value}" for name, value in entry.chosen.items())]
        for entry in comparison.entries
        if entry.chosen
    ]
    if not rows:
        return Markup()
    return tag(
        "section", tag("h2", "Chosen on validation data"), table(["family", "settings"], rows)
    )


def _correctable(comparison: Comparison) -> list[Entry]:
    return [entry for entry in comparison.entries if entry.takes_corrections]
