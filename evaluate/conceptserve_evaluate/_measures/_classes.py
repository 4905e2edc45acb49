"""Figures for each class, and how well confidence matches accuracy."""

from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices

_BINS = 15


@dataclass(frozen=True)
class ClassFigures:
    """One class against the rest. A rate with no samples behind it is None."""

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
    """Rows are the true class, columns the predicted one."""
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
    """The bins, of equal width, that hold a sample."""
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
