"""The task whose label is any number of the classes, each with a probability of its own."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import Floats, Indices, InvalidInputError, quoted, same_name
from .._batch import Answers
from .._guard import EachLabelGuard, yes_and_no
from ._base import Labels, Lead, Outcome, Subject, Task

#: Stands for a label in which no class applies.
NO_LABEL = "none"
_JOINER = re.compile(r"[;&|\n]")
_NEGATION = "not "


def listed_labels(text: str, classes: Collection[str] = ()) -> list[str]:
    """Splits `a;b` or `a&b`. A part that is one of `classes` may have an & of its own."""
    names: list[str] = []
    for part in map(str.strip, text.split(";")):
        names += [part] if same_name(part, classes) else map(str.strip, _JOINER.split(part))
    is_none = len(names) == 1 and names[0].casefold() == NO_LABEL and names[0] not in classes
    return [] if is_none else list(dict.fromkeys(filter(None, names)))


class MultiLabelTask(Task):
    """Each class applies when its probability reaches its own threshold."""

    name, metric = "multi-label", "exact match"
    noun = "a list of the schema's classes, or a 0 or 1 for each"
    is_exclusive, link_operator, evidence_model = False, "Sigmoid", EachLabelGuard
    reply_fields = ("labels",)

    @cached_property
    def _cuts(self) -> Floats:
        cuts = np.full(len(self.classes), 0.5, np.float32)
        for column, threshold in self._thresholds:
            cuts[column] = threshold
        return cuts

    @staticmethod
    def link(logits: Floats) -> Floats:
        """Turns each logit into a probability of its own."""
        probs: Floats = np.exp(-np.logaddexp(0, -logits))
        return probs

    @staticmethod
    def alternatives(class_probs: Floats) -> Floats:
        return yes_and_no(class_probs)

    def truth(self, text: str, field: str = "label") -> Floats:
        applies = np.zeros(len(self.classes), np.float32)
        for name in listed_labels(text, self._positions):
            parts = [self.parse_label(part.strip()) for part in name.split(",")]
            if len(parts) > 1 and None not in parts and self.parse_label(name) is None:
                problem = f"This model has no class {quoted(name)}. Join several with ; or &."
                raise InvalidInputError(problem, reason="UNKNOWN_CLASS", field=field)
            applies[self.position(name, field)] = 1
        return applies

    def given(self, label: NDArray[Any]) -> Labels:
        if label.dtype.kind == "U" or not label.size:
            return self.truth(";".join(label.ravel()))
        if not np.isin(label, (0, 1)).all():
            raise ValueError
        return label.reshape(len(self.classes)).astype(np.float32)

    def text_of(self, label: Floats) -> str:
        return ";".join(compress(self.classes, label)) or NO_LABEL

    def agree(self, one: str, other: str) -> bool:
        return set(one.split(";")) == set(other.split(";"))

    def labels(self, class_probs: Floats) -> Floats:
        return (class_probs >= self._cuts).astype(np.float32)

    def targets(self, labels: Labels) -> Floats:
        return labels.astype(np.float32, copy=False)

    def marks(self, labels: Labels, predicted: Labels) -> NDArray[np.float64]:
        return np.asarray(np.equal(labels, predicted).all(axis=-1), np.float64)

    def strata(self, labels: Labels) -> Indices:
        """Each row's commonest class, and one more for the rows with none."""
        return np.where(labels.any(axis=1), (labels * labels.sum(axis=0)).argmax(axis=1), -1)

    def sureness(self, class_probs: Floats, decisions: Labels) -> Floats:
        every_one: Floats = self.likelihood(decisions, class_probs).prod(axis=1)
        return every_one

    def goal(self, target: str) -> Lead:
        is_negated = self.parse_label(target) is None and target.casefold().startswith(_NEGATION)
        name = target[len(_NEGATION) :].strip() if is_negated else target
        column, sign = self.position(name, "target"), -1 if is_negated else 1
        return lambda class_probs: sign * (class_probs[:, column] - self._cuts[column])

    def explained(self, outcome: Outcome) -> list[int]:
        return [self._positions[name] for name in outcome.labels] or [outcome.label_index]

    def subjects(self, logits: Floats, baseline: Floats, classes: Sequence[int]) -> list[Subject]:
        own = np.eye(len(logits), dtype=np.float32)
        return [Subject(self.classes[at], float(logits[at]), own[at]) for at in classes]

    def decision(self, outcome: Outcome) -> str:
        return ";".join(outcome.labels) or NO_LABEL

    def _complete(self, outcomes: list[Outcome], answers: Answers) -> None:
        decisions = self.labels(answers.class_probs)
        sureness = self.sureness(answers.class_probs, decisions).tolist()
        differs = (decisions != self.labels(answers.head_probs)).any(axis=1).tolist()
        for outcome, row, *verdict in zip(outcomes, decisions, sureness, differs, strict=True):
            outcome.labels = tuple(compress(self.classes, row))
            outcome.confidence, outcome.head_differs = verdict
            outcome.uncertain = verdict[0] < self._least_probability
