"""What a comparison measured. Its JSON file is these classes, field for field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from conceptserve_evaluate._measures import Interval, ReliabilityBin


@dataclass(frozen=True)
class Measured:
    """One model on clean or shifted data. A curve is the accuracy after 0, 1, ... groups."""

    samples: int
    as_trained: list[float]
    guarded: list[float]
    #: The corrections alone.
    bayes: list[float]
    concept_auc: float | None
    calibration_error: float
    reliability: tuple[ReliabilityBin, ...]
    intervals: dict[str, Interval]
    #: From the clean data's, with every concept corrected.
    bottleneck_shift: float


@dataclass(frozen=True)
class Trial:
    """One family, trained with one seed."""

    seed: int
    conditions: dict[str, Measured]
    oracle_impurity: float | None
    #: The first seed's t-SNE points, by "uncorrected" or "corrected" and then by condition.
    bottleneck_map: dict[str, dict[str, list[list[float]]]]


@dataclass(frozen=True)
class Entry:
    """One family, over the seeds."""

    name: str
    takes_corrections: bool
    #: The values that the search chose, on validation data.
    chosen: dict[str, Any]
    trials: list[Trial]

    def over_seeds(self, condition: str, figure: Callable[[Measured], Any]) -> np.ndarray:
        """A figure for each seed, along the first axis; NaN where there is none."""
        return np.array([figure(trial.conditions[condition]) for trial in self.trials], dtype=float)


@dataclass(frozen=True)
class Comparison:
    """The first condition is the clean data."""

    data: str
    split: str
    frozen_backbone: bool
    conditions: list[str]
    entries: list[Entry]
    format_version: int = 1


def area(curve: list[float]) -> float:
    """The area under a curve."""
    return float(np.trapezoid(curve, dx=1 / (len(curve) - 1)))
