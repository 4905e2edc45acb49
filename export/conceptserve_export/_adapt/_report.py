"""What `adapt` tells its user: the figures before and after, and what to beware of."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptserve_evaluate._answers import Encoded, decide
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import Indices, quoted
from conceptserve_runtime._decision import Engine
from ._fitting import FOLDS

Figures = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Adapted:
    """An adapted bundle, and how it does on confirmed cases that it was not fitted on.

    Attributes:
        path: The new bundle.
        cases: How many confirmed cases were used.
        figures: By name, each figure before and after, from 0 to 1. Print the result for a table.
        warnings: What to know before serving it.
    """

    path: Path
    cases: int
    figures: dict[str, tuple[float, float]]
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        before, after = self.figures["accuracy"]
        title = f"On {self.cases} cases, by {FOLDS}-fold cross-validation"
        lines = [
            f"At the new site, the adapted model gets {after:.0%} right, and the old {before:.0%}.",
            f"{title:<48}{'before':>9}{'after':>9}",
        ]
        for name, (before, after) in self.figures.items():
            lines.append(f"{name:<48}{100 * before:>9.1f}{100 * after:>9.1f}")
        return "\n".join(lines)


def figures_of(engine: Engine, both: Sequence[Encoded]) -> Figures:
    """Measures the same cases, as the old encoder and the adapted ones gave them."""
    before, after = (_measured(engine, each) for each in both)
    return {name: (before[name], after[name]) for name in before}


def _measured(engine: Engine, cases: Encoded) -> dict[str, float]:
    decided = decide(engine, cases, engine.mode(None))
    flags = {"accuracy": engine.task.labels(decided.probs) == cases.labels}
    if (is_known := ~np.isnan(cases.concepts)).any():
        corrected = decide(engine, cases, engine.mode(None), cases.concepts).probs
        flags["accuracy with the stated concepts"] = engine.task.labels(corrected) == cases.labels
        agrees = (cases.encodings["concept_probs"] > 0.5) == (cases.concepts > 0.5)
        flags["stated concepts that the model had right"] = agrees[is_known]
    for column in engine.task.thresholded:
        if (is_case := cases.labels == column).any():
            name = f"sensitivity for {engine.manifest.classes[column]}"
            flags[name] = decided.decisions[is_case] == column
    flags["referred"] = decided.referred
    flags["wrong and not referred"] = decided.wrong & ~decided.referred
    return {name: float(each.mean()) for name, each in flags.items()}


def warnings_of(manifest: Manifest, labels: Indices, figures: Figures) -> tuple[str, ...]:
    """Lists what the figures do not show, or should stop a promotion."""
    warnings, (before, after) = [], figures["accuracy"]
    if after <= before:
        warnings.append("adapting did not raise the accuracy on these cases.")
    if unseen := [name for at, name in enumerate(manifest.classes) if at not in labels]:
        warnings.append(
            f"no confirmed case is {quoted(unseen, 300)}, so how the model does on those at the "
            "new site is unknown."
        )
    if manifest.thresholds or manifest.referral:
        warnings.append(
            "its thresholds and its rule for referral were chosen at the training site. They are "
            "kept, but promise nothing at the new one: measure them there with `evaluate`."
        )
    return tuple(warnings)
