"""The intervention curve: task accuracy as an expert corrects one more concept group each step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptserve_evaluate._answers import Answerer, Encodings
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, Indices
from conceptserve_runtime._decision import ClassTask


@dataclass(frozen=True)
class CurvePoint:
    """The task accuracy with this fraction of each sample's concept groups corrected."""

    fraction: float
    accuracy: float


def random_turns(samples: int, groups: int, seed: int) -> Indices:
    """[samples, groups]: each group's turn to be corrected, from 0, in an order per sample."""
    return np.random.default_rng(seed).random((samples, groups)).argsort(axis=1)


def corrected_labels(
    answer: Answerer, schema: Schema, encodings: Encodings, stated: Floats, turns: Indices
) -> Indices:
    """[groups + 1, samples]: the predicted class after 0, 1, ... groups are set to `stated`.

    A concept that is NaN in `stated` keeps the model's own prediction.
    """
    predicted = np.empty((len(schema.groups) + 1, len(stated)), dtype=np.int64)
    known, concept_turns = ~np.isnan(stated), turns[:, schema.group_of]
    for step in range(len(predicted)):
        corrected = known & (concept_turns < step)
        values = np.where(corrected, stated, 0).astype(np.float32, order="C")
        scores = answer(encodings, corrected.astype(np.float32, order="C"), values)
        predicted[step] = ClassTask.labels(scores)
    return predicted


def accuracy_curve(labels: Indices, predicted: Indices) -> tuple[CurvePoint, ...]:
    """One point for each row of `corrected_labels`."""
    accuracies = (predicted == labels).mean(axis=1).tolist()
    last_step = len(accuracies) - 1
    return tuple(CurvePoint(step / last_step, value) for step, value in enumerate(accuracies))


def curve_area(curve: Sequence[CurvePoint]) -> float:
    """The area under the curve, by trapezoids."""
    area = np.trapezoid([point.accuracy for point in curve], [point.fraction for point in curve])
    # Rounding can carry a perfect curve just past 1.
    return min(1.0, float(area))
