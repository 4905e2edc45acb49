"""The tasks whose label is one class out of two or more."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import Floats, Indices
from .._batch import Answers
from ._base import Labels, Lead, Outcome, Subject, Task


class ClassTask(Task):
    """One class out of two or more, which have no order."""

    name, has_one_class = "class", True
    noun = "one class of the schema"

    def truth(self, text: str, field: str = "label") -> int:
        return self.position(text, field)

    def given(self, label: NDArray[Any]) -> Labels:
        item, positions = label.item(), range(len(self.classes))
        return np.array(self.truth(item) if isinstance(item, str) else positions.index(item))

    def text_of(self, label: int) -> str:
        return self.classes[label]

    def labels(self, class_probs: Floats) -> Indices:
        chosen: Indices = class_probs.argmax(axis=1)
        return chosen

    def targets(self, labels: Labels) -> Floats:
        return np.equal(labels[:, None], np.arange(len(self.classes))).astype(np.float32)

    def marks(self, labels: Labels, predicted: Labels) -> NDArray[np.float64]:
        return np.equal(labels, predicted).astype(np.float64)

    def decisions(self, class_probs: Floats) -> Indices:
        """The first class to reach its threshold, or else the most probable that has none."""
        if not self._thresholds:
            return self.labels(class_probs)
        # Above any probability if it is reached, the first the highest; below any if it is not.
        scores = class_probs.copy()
        for rank, (column, threshold) in enumerate(reversed(self._thresholds)):
            scores[:, column] = np.where(class_probs[:, column] >= threshold, 2 + rank, -1)
        return self.labels(scores)

    def strata(self, labels: Labels) -> Indices:
        return labels

    def sureness(self, class_probs: Floats, decisions: Labels) -> Floats:
        return class_probs[np.arange(len(decisions)), decisions]

    def sureness_of(self, outcome: Outcome) -> float:
        return outcome.class_probs.item(outcome.decision_index)

    def goal(self, target: str) -> Lead:
        wanted = self.position(target, "target")

        def lead(class_probs: Floats) -> Floats:
            logs = np.log(class_probs + np.finfo(np.float32).tiny)
            over_rival: Floats = logs[:, wanted] - np.delete(logs, wanted, axis=1).max(axis=1)
            return over_rival

        return lead

    def subjects(self, logits: Floats, baseline: Floats, classes: Sequence[int]) -> list[Subject]:
        # What raises every logit alike changes no probability, so it must not read as support.
        centred = self.targets(np.array(classes)) - np.float32(1 / len(logits))
        pairs = zip(classes, centred, strict=True)
        return [Subject(self.classes[at], float(logits @ row), row) for at, row in pairs]

    def _complete(self, outcomes: list[Outcome], answers: Answers) -> None:
        decisions = self.decisions(answers.class_probs)
        uncertain = self.is_uncertain(answers.class_probs, decisions).tolist()
        for outcome, *verdict in zip(outcomes, decisions.tolist(), uncertain, strict=True):
            outcome.decision_index, outcome.uncertain = verdict


class GradeTask(ClassTask):
    """One class out of a rising order. It answers as a class does, and learns and scores by it."""

    name = "grade"
