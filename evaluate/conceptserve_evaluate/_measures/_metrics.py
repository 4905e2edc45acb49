"""Scores predictions: concept AUC, figures by class, calibration, and intervals."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags, Floats, Indices

_BINS = 15
_RESAMPLES = 400
_AT_ONCE = 50
# The samples that differ from most of their class, without which nothing can be said within it.
_LEAST_EXCEPTIONS = 5
_Z = NormalDist().inv_cdf(0.975)

#: Below this, a concept is called weak.
WEAK_AUC = 0.7

Interval = tuple[float, float]


def concept_auc(true_concepts: Floats, concept_probs: Floats) -> float:
    """The mean ROC AUC of the concepts that have one; NaN if none has."""
    aucs = [auc for auc in concept_aucs(true_concepts, concept_probs) if not math.isnan(auc)]
    return sum(aucs) / len(aucs) if aucs else math.nan


def yes_or_no(schema: Schema, concepts: Floats) -> Floats:
    """Makes the measured concepts unknown, since they have no AUC."""
    return np.where(schema._is_measured(), np.float32("nan"), concepts)


def concept_aucs(true_concepts: Floats, concept_probs: Floats) -> list[float]:
    """Each concept's ROC AUC over its known cells; NaN where those are all alike."""
    # Imported here because it takes a second, which every command would otherwise wait for.
    from sklearn.metrics import roc_auc_score

    aucs = []
    for truth, probs in zip(true_concepts.T, concept_probs.T, strict=True):
        known = ~np.isnan(truth)
        present = truth[known] > 0.5
        varies = present.any() and not present.all()
        aucs.append(float(roc_auc_score(present, probs[known])) if varies else math.nan)
    return aucs


def aucs_within_classes(
    true_concepts: Floats, concept_probs: Floats, strata: Indices
) -> list[float]:
    """Each concept's AUC over the pairs of samples that share a class; NaN with too few of them.

    A score that only repeats the class gets 0.5 here, however high its plain AUC is.
    """
    from scipy.stats import rankdata

    wins, pairs, exceptions = np.zeros((3, true_concepts.shape[1]))
    for stratum in np.unique(strata):
        truth, probs = true_concepts[strata == stratum], concept_probs[strata == stratum]
        ranks = rankdata(np.where(np.isnan(truth), np.inf, probs), axis=0).astype(np.float64)
        present, absent = (truth > 0.5).sum(axis=0), (truth <= 0.5).sum(axis=0)
        wins += (ranks * (truth > 0.5)).sum(axis=0) - present * (present + 1) / 2
        pairs += present * absent
        exceptions += np.minimum(present, absent)
    aucs: list[float] = (wins / np.where(exceptions >= _LEAST_EXCEPTIONS, pairs, np.nan)).tolist()
    return aucs


@dataclass(frozen=True)
class ClassFigures:
    """One class's figures against the rest. A rate with no samples behind it is None."""

    name: str
    samples: int
    sensitivity: float | None
    specificity: float | None


@dataclass(frozen=True)
class ReliabilityBin:
    """The answers given with about this confidence, and the share of them that were right."""

    confidence: float
    accuracy: float
    samples: int


def confusion_matrix(labels: Indices, predicted: Indices, classes: int) -> Indices:
    """Counts the samples by true class (rows) and predicted class (columns)."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_figures(names: tuple[str, ...], confusion: Indices) -> tuple[ClassFigures, ...]:
    """Sensitivity and specificity of each class."""
    hits, members, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    others = confusion.sum() - members
    return tuple(
        ClassFigures(
            name,
            int(members[c]),
            float(hits[c] / members[c]) if members[c] else None,
            float(1 - (called[c] - hits[c]) / others[c]) if others[c] else None,
        )
        for c, name in enumerate(names)
    )


def reliability(confidence: Floats, right: Flags) -> tuple[ReliabilityBin, ...]:
    """Sorts the answers into confidence bins of equal width, leaving out empty ones."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    insides = (bins == number for number in np.unique(bins))
    return tuple(
        ReliabilityBin(float(confidence[i].mean()), float(right[i].mean()), int(i.sum()))
        for i in insides
    )


def calibration_error(bins: tuple[ReliabilityBin, ...]) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy."""
    gaps = sum(item.samples * abs(item.confidence - item.accuracy) for item in bins)
    return gaps / sum(item.samples for item in bins)


def intervals(
    per_sample: Mapping[str, NDArray[np.float64]], truth: Floats, probs: Floats, seed: int
) -> dict[str, Interval]:
    """Bootstraps 95% intervals of each mean of `per_sample`, and of the mean concept AUC.

    They resample the samples, and so leave out the variation between trainings.
    """
    random, size = np.random.default_rng([seed, 2]), len(truth)
    draws = defaultdict(list)
    for _ in range(_RESAMPLES // _AT_ONCE):
        # How often each sample is drawn, in each resample.
        counts = random.multinomial(size, np.full(size, 1 / size), _AT_ONCE).T.astype(np.float64)
        for name, values in per_sample.items():
            draws[name].append(values @ counts / size)
        draws["concept_auc"].append(weighted_concept_auc(truth, probs, counts))

    found = {}
    for name, parts in draws.items():
        if len(finite := (values := np.concatenate(parts))[np.isfinite(values)]):
            low, high = np.quantile(finite, (0.025, 0.975)).clip(max=1).tolist()
            found[name] = (low, high)
    return found


def auc_interval(truth: Floats, probs: Floats, seed: int) -> Interval:
    """Bootstraps the 95% interval of the columns' mean AUC, which must be defined."""
    return intervals({}, truth, probs, seed)["concept_auc"]


def rate(count: int, total: int) -> float | None:
    """`count` as a share of `total`; None of nothing."""
    return count / total if total else None


def wilson(count: int, total: int) -> Interval:
    """Wilson's 95% interval of a rate. Unlike a bootstrap's, it stays wide at 0 out of 5."""
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return (centre - reach if count else 0.0), (centre + reach if count < total else 1.0)


def rate_intervals(counts: Mapping[str, tuple[int, int]]) -> dict[str, Interval]:
    """The interval of each (count, total) whose total is not zero."""
    return {name: wilson(count, total) for name, (count, total) in counts.items() if total}


def weighted_concept_auc(
    truth: Floats, probs: Floats, counts: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The mean concept AUC under each column of `counts`; one sort serves all the columns."""
    total, defined = np.zeros((2, counts.shape[1]))
    for present, scores in zip(truth.T, probs.T, strict=True):
        negatives, positives = np.flatnonzero(present <= 0.5), np.flatnonzero(present > 0.5)
        negatives = negatives[scores[negatives].argsort()]
        below = np.zeros((len(negatives) + 1, counts.shape[1]))
        np.cumsum(counts[negatives], axis=0, out=below[1:])
        # A tie counts half.
        left = np.searchsorted(scores[negatives], scores[positives], "left")
        right = np.searchsorted(scores[negatives], scores[positives], "right")
        wins = (counts[positives] * (below[left] + below[right])).sum(axis=0) / 2
        pairs = counts[positives].sum(axis=0) * below[-1]
        total += wins / np.maximum(pairs, 1)
        defined += pairs > 0
    mean: NDArray[np.float64] = total / np.where(defined > 0, defined, np.nan)
    return mean
