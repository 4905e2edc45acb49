"""The task whose label is a number.

The head gives a distribution over a few dozen points, which are the model's `classes`. The value is
its mean, and the interval leaves out its tails. So the guard and the policies, which work on
distributions, need to know nothing of numbers.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import Flags, Floats, Indices, InvalidInputError, quoted
from .._batch import Answers
from ._base import Labels, Lead, Outcome, Subject, Task

#: The share of the true values that the interval is calibrated to hold.
INTERVAL_COVERAGE = 0.9
_SUBJECT = "value"
_GOAL = re.compile(r"\s*([<>])=?(.*)", re.DOTALL)
_PATH_STEPS = 128
_LARGEST = float(np.finfo(np.float32).max)


class NumberTask(Task):
    """An estimate, with a 90% interval."""

    name, metric = "number", "R²"
    noun, is_discrete = "a finite number", False
    reply_fields = ("value", "interval")

    @cached_property
    def points(self) -> NDArray[np.float64]:
        """The values that the classes stand for, rising."""
        return np.array(list(map(float, self.classes)))

    @cached_property
    def _cells(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The stretch that each point stands for. An end, such as 0 days, is only itself."""
        points = self.points
        middles = (points[1:] + points[:-1]) / 2
        return np.r_[points[0], middles[:-1], points[-1]], np.r_[points[0], middles[1:], points[-1]]

    def summary(self) -> str:
        return f"a number from {self.points[0]:g} to {self.points[-1]:g}"

    def truth(self, text: str, field: str = "label") -> float:
        try:
            value = math.nan if "_" in text else float(text)
        except ValueError:
            value = math.nan
        if not abs(value) <= _LARGEST:
            raise InvalidInputError(
                f"This model's label is a number, such as {self.classes[len(self.classes) // 2]}, "
                f"and {quoted(text)} is not one."
                + " Write decimals with a point, and no comma."
                * ("," in text),
                reason="INVALID_LABEL",
                field=field,
            )
        return value

    def given(self, label: NDArray[Any]) -> Labels:
        return np.array(self.truth(str(label.item())), np.float32)

    def spelling(self, text: str) -> str:
        return f"{self.truth(text) + 0:.15g}"

    def text_of(self, label: float) -> str:
        """Rounds to a thousandth of the points' range, or a little finer."""
        decimals = 3 - math.floor(math.log10(self.points[-1] - self.points[0]))
        return f"{round(float(label), decimals) + 0:.15g}"

    def agree(self, one: str, other: str) -> bool:
        try:
            places = np.interp([float(one), float(other)], self.points, range(len(self.points)))
        except ValueError:
            return False
        is_inside = all(self.points[0] <= float(text) <= self.points[-1] for text in (one, other))
        return one == other or (is_inside and bool(abs(places[0] - places[1]) < 1))

    def labels(self, class_probs: Floats) -> NDArray[np.float64]:
        # From the lowest point, or rounding in the probabilities' sum would scale a large offset.
        means: NDArray[np.float64] = class_probs @ (self.points - self.points[0]) + self.points[0]
        return means

    def targets(self, labels: Labels) -> Floats:
        """Shares each value between the points on its two sides, so that their mean is it."""
        positions = np.arange(len(self.points))
        places = np.interp(labels, self.points, positions)
        return (1 - np.abs(places[:, None] - positions)).clip(0).astype(np.float32)

    def marks(self, labels: Labels, predicted: Labels) -> NDArray[np.float64]:
        # Equal labels have no variance to explain, so the points' stands in.
        variance = labels.astype(np.float64).var() or self.points.var()
        return np.asarray(1 - np.square(predicted - labels) / variance, np.float64)

    def intervals(self, class_probs: Floats, tail: float | None = None) -> NDArray[np.float64]:
        """Returns [N, 2]: each distribution without `tail` at either end. It holds the mean."""
        tail = self._interval_tail if tail is None else tail
        (starts, ends), means = self._cells, self.labels(class_probs)
        low = _quantile(class_probs, starts, ends, tail)
        high = _quantile(class_probs[:, ::-1], ends[::-1], starts[::-1], tail)
        return np.stack([np.minimum(low, means), np.maximum(high, means)], axis=1)

    def covers(self, labels: Labels, class_probs: Floats, tail: float | None = None) -> Flags:
        """Whether each row's interval holds its true value."""
        low, high = self.intervals(class_probs, tail).astype(np.float32).T
        return np.asarray((low <= labels) & (labels <= high))

    def strata(self, labels: Labels) -> Indices:
        return np.searchsorted(np.quantile(labels, (0.25, 0.5, 0.75)), labels)

    def sureness(self, class_probs: Floats, decisions: Labels) -> Floats:
        """1 for an interval of no width, and 0 for one as wide as the training data."""
        widths = np.diff(self.intervals(class_probs), axis=1)[:, 0]
        shares = widths / (self.points[-1] - self.points[0])
        return np.asarray((1 - shares).clip(0, 1), np.float32)

    def goal(self, target: str) -> Lead:
        if not (match := _GOAL.fullmatch(target)):
            middle = self.classes[len(self.classes) // 2]
            raise InvalidInputError(
                f"This model's label is a number, so the target is a limit such as <{middle} or "
                f">{middle}, and not {quoted(target)}.",
                reason="INVALID_TARGET",
                field="target",
            )
        limit, sign = self.truth(match[2], "target"), 1 if match[1] == ">" else -1
        return lambda class_probs: (sign * (self.labels(class_probs) - limit)).astype(np.float32)

    def explainable(self, name: str, field: str) -> int:
        if name != _SUBJECT:
            raise InvalidInputError(
                f"This model's label is a number, so only {_SUBJECT!r} can be explained, and not "
                f"{quoted(name)}.",
                reason="UNKNOWN_CLASS",
                field=field,
            )
        return 0

    def subjects(self, logits: Floats, baseline: Floats, classes: Sequence[int]) -> list[Subject]:
        """The value's mean gradient on the way from the baseline: its parts then add up."""
        steps = ((np.arange(_PATH_STEPS) + 0.5) / _PATH_STEPS).astype(np.float32)[:, None]
        probs = self.link(baseline + steps * (logits - baseline))
        gradient = (probs * (self.points - self.labels(probs)[:, None])).mean(axis=0)
        value = float(self.labels(self.link(logits[None]))[0])
        return [Subject(_SUBJECT, value, gradient.astype(np.float32))]

    def label(self, outcome: Outcome) -> str:
        assert outcome.value is not None
        return self.text_of(outcome.value)

    def decision(self, outcome: Outcome) -> str:
        return self.label(outcome)

    def _complete(self, outcomes: list[Outcome], answers: Answers) -> None:
        columns = self.labels(answers.class_probs), self.labels(answers.head_probs)
        rows = np.column_stack([*columns, self.intervals(answers.class_probs)]).tolist()
        for outcome, (value, of_head, low, high) in zip(outcomes, rows, strict=True):
            outcome.value, outcome.interval = value, (low, high)
            outcome.confidence = 1.0  # Its doubt is in its interval.
            outcome.head_differs = not low <= of_head <= high


def _quantile(
    probs: Floats, starts: NDArray[np.float64], ends: NDArray[np.float64], share: float
) -> NDArray[np.float64]:
    """Where each row has that share behind it, with each cell's part spread evenly over it."""
    totals, rows = probs.cumsum(axis=1, dtype=np.float64), np.arange(len(probs))
    cells = (totals < share).sum(axis=1).clip(max=len(starts) - 1)
    left = (totals[rows, cells] - share) / np.maximum(probs[rows, cells], 1e-30)
    found: NDArray[np.float64] = ends[cells] + left.clip(0, 1) * (starts[cells] - ends[cells])
    return found
