"""What a comparison measured, field for field as in its JSON file, and the verdicts on it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from conceptserve_evaluate._measures import Interval, ReliabilityBin

# Two points of accuracy: about the sampling error of a thousand test samples.
MARGIN = 0.02


@dataclass(frozen=True)
class SetResult:
    """One model's figures on one set. A curve is the accuracy after 0, 1, ... groups."""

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
class SeedResult:
    """The figures of one family, trained with one seed."""

    seed: int
    conditions: dict[str, SetResult]
    oracle_impurity: float | None
    #: The first seed's t-SNE points, by "uncorrected" or "corrected" and then by condition.
    bottleneck_map: dict[str, dict[str, list[list[float]]]]


@dataclass(frozen=True)
class Cost:
    """What answering costs on one core of the machine that compared, without decoding."""

    precision: str
    predict_ms: float
    intervene_ms: float


@dataclass(frozen=True)
class FamilyResult:
    """The figures of one family, over the seeds."""

    name: str
    takes_corrections: bool
    #: The values that the search chose, on validation data.
    chosen: dict[str, Any]
    trials: list[SeedResult]
    #: That of the first seed's bundle.
    cost: Cost | None = None

    def over_seeds(self, condition: str, figure: Callable[[SetResult], Any]) -> np.ndarray:
        """A figure for each seed, along the first axis; NaN where there is none."""
        return np.array([figure(trial.conditions[condition]) for trial in self.trials], dtype=float)


@dataclass(frozen=True)
class Recommendation:
    """The family to use, if any can be corrected, and why."""

    family: str | None
    sentences: list[str]


@dataclass(frozen=True)
class Comparison:
    """The figures of every family. The first of the `conditions` is the clean data."""

    data: str
    split: str
    frozen_backbone: bool
    conditions: list[str]
    entries: list[FamilyResult]
    recommendation: Recommendation | None = None
    format_version: int = 1


def area(curve: list[float]) -> float:
    """The area under a curve."""
    return float(np.trapezoid(curve, dx=1 / (len(curve) - 1)))


class Verdict(NamedTuple):
    """Whether a family's corrections still help, as a grade and in plain words."""

    grade: Literal["good", "partial", "bad"]
    text: str


def judge(before: float, after: float, bayes: float) -> Verdict:
    """Grades the accuracy with no concept corrected, with all, and of the corrections alone."""
    change = f"{before:.1%} to {after:.1%}"
    if after >= bayes - MARGIN and after >= before - MARGIN:
        lead = "Corrections work" if after > before + MARGIN else "Little is left to correct"
        return Verdict("good", f"{lead}: {change}; the corrections alone give {bayes:.1%}.")
    alone = f"alone they give {bayes:.1%}"
    if after <= before + MARGIN:
        return Verdict("bad", f"Corrections do not help: {change}; {alone}.")
    if after < (before + bayes) / 2:
        return Verdict("bad", f"The model outvotes most corrections: {change}; {alone}.")
    return Verdict("partial", f"Corrections help, but not in full: {change}; {alone}.")


def verdict(entry: FamilyResult, condition: str, mode: Literal["as_trained", "guarded"]) -> Verdict:
    """Judges a family's mean over the seeds, on one set and in one mode."""
    curve = entry.over_seeds(condition, lambda measured: getattr(measured, mode)).mean(axis=0)
    bayes = entry.over_seeds(condition, lambda measured: measured.bayes[-1]).mean()
    return judge(curve[0], curve[-1], bayes)
