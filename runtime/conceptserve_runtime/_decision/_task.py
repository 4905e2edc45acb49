"""The task: what a model's label is, and so how it is read, learned, scored and reported."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat

import numpy as np

from conceptserve_runtime._bundle import Manifest, Referral, Threshold
from conceptserve_runtime._common import Flags, Floats, Indices, OutOfRangeError, same_name
from ._batch import Answers
from ._guard import SHIFTED_ABOVE, Guard, Mode

REFER_REASONS = ("shifted", "uncertain", "out_of_range")


@dataclass(slots=True, eq=False)
class Outcome:
    """One input's answer, as arrays in the schema's order, which spares the server dictionaries."""

    label_index: int
    class_probs: Floats
    concept_probs: Floats
    trust: float
    head_label_index: int
    mode: Mode
    shift_score: float | None
    decision_index: int
    uncertain: bool = False
    out_of_range: tuple[str, ...] = ()
    rule: dict[str, bool] | None = None
    missing: tuple[str, ...] = ()

    @property
    def shifted(self) -> bool:
        """Whether the input is flagged as unlike the training data."""
        return self.shift_score is not None and self.shift_score > SHIFTED_ABOVE

    @property
    def refer_reasons(self) -> tuple[str, ...]:
        """Why a person should decide. Empty if the decision can be acted on."""
        reasons = self.shifted, self.uncertain, self.out_of_range
        return tuple(compress(REFER_REASONS, reasons)) if any(reasons) else ()

    @property
    def overruled(self) -> bool:
        """Whether the head alone would give another label."""
        return self.label_index != self.head_label_index

    def is_below(self, confidence: float) -> bool:
        """Whether the label is less probable than that."""
        return confidence > 0 and self.class_probs.item(self.label_index) < confidence


class ClassTask:
    """The task of choosing one class out of two or more.

    It holds all that would differ for another kind of label, so that no other code branches on it.
    """

    #: The function of `torch.nn.functional` that trains the head and the evidence classifier.
    loss = "cross_entropy"

    def __init__(
        self,
        classes: Sequence[str],
        thresholds: Sequence[Threshold] = (),
        referral: Referral | None = None,
    ) -> None:
        self.classes = classes
        self._positions = {name: position for position, name in enumerate(classes)}
        self._thresholds = [(self._positions[each.label], each.threshold) for each in thresholds]
        #: The positions of the classes that have a threshold.
        self.thresholded = [column for column, _ in self._thresholds]
        self._least_probability = referral.least_probability if referral else 0.0

    def parse_label(self, text: str) -> int | None:
        """Returns the position of the class that a cell or a request names, if there is one."""
        return self._positions.get(same_name(text, self._positions) or text)

    @staticmethod
    def link(logits: Floats) -> Floats:
        """Turns the head's logits into probabilities: the softmax over the last axis."""
        weights = logits - np.maximum.reduce(logits, axis=-1, keepdims=True)
        return normalised(np.exp(weights, out=weights))

    @staticmethod
    def evidence_model(manifest: Manifest) -> Guard:
        """Returns the rule that weighs the model's answer against the corrections' evidence."""
        return Guard.of(manifest)

    @staticmethod
    def labels(scores: Floats) -> Indices:
        """Chooses each row's label, from its logits or its probabilities."""
        chosen: Indices = scores.argmax(axis=1)
        return chosen

    @classmethod
    def accuracy(cls, labels: Indices, scores: Floats) -> float:
        """Returns the task's headline metric: the share of the rows whose label is right."""
        return float(np.mean(cls.labels(scores) == labels))

    def decisions(self, class_probs: Floats) -> Indices:
        """Chooses each row's class to act on.

        That is the first class to reach its threshold, or else the most probable that has none.
        """
        if not self._thresholds:
            return self.labels(class_probs)
        # Above any probability if it is reached, the first the highest; below any if it is not.
        scores = class_probs.copy()
        for rank, (column, threshold) in enumerate(reversed(self._thresholds)):
            scores[:, column] = np.where(class_probs[:, column] >= threshold, 2 + rank, -1)
        return self.labels(scores)

    def is_uncertain(self, class_probs: Floats, decisions: Indices) -> Flags:
        """Whether each row's decision is too improbable to act on."""
        return class_probs[np.arange(len(decisions)), decisions] < self._least_probability

    def outcomes(self, answers: Answers, mode: Mode, shift_scores: Floats | None) -> list[Outcome]:
        """Splits a batch's answers by row. Raises if one is not finite."""
        labels = head_labels = self.labels(answers.class_probs).tolist()
        # argmax stops at a NaN, so this checks the whole row.
        if not all(map(math.isfinite, map(answers.class_probs.item, count(), labels))):
            raise OutOfRangeError("state")
        if mode is not Mode.AS_TRAINED:
            head_labels = self.labels(answers.head_probs).tolist()
        scores = repeat(None) if shift_scores is None else shift_scores.ravel().tolist()
        rows = answers.class_probs, answers.concept_probs, answers.trust.tolist()
        outcomes = list(map(Outcome, labels, *rows, head_labels, repeat(mode), scores, labels))
        if self._thresholds or self._least_probability:
            decisions = self.decisions(answers.class_probs)
            uncertain = self.is_uncertain(answers.class_probs, decisions).tolist()
            for outcome, *verdict in zip(outcomes, decisions.tolist(), uncertain, strict=True):
                outcome.decision_index, outcome.uncertain = verdict
        return outcomes

    def label(self, outcome: Outcome) -> str:
        """Returns a reply's `label`."""
        return self.classes[outcome.label_index]

    def decision(self, outcome: Outcome) -> str:
        """Returns a reply's `decision`."""
        return self.classes[outcome.decision_index]

    def probabilities(self, outcome: Outcome) -> dict[str, float]:
        """Returns a reply's probability of each class."""
        return dict(zip(self.classes, outcome.class_probs.tolist(), strict=True))


def normalised(weights: Floats) -> Floats:
    """Divides by the sum over the last axis, in place."""
    weights /= np.add.reduce(weights, axis=-1, keepdims=True)
    return weights


def rule_that_holds(
    literals: Floats, concept_probs: Floats, names: Sequence[str]
) -> dict[str, bool] | None:
    """Returns the label's rule, from 1, -1 or 0 for each concept, if it is true of the input."""
    named = np.flatnonzero(literals)
    present = literals[named] > 0
    if not len(named) or ((concept_probs[named] > 0.5) != present).any():
        return None
    return dict(zip((names[column] for column in named.tolist()), map(bool, present), strict=True))


def rule_text(rule: dict[str, bool]) -> str:
    """Writes a rule out, such as `big AND NOT dark`."""
    return " AND ".join(name if present else f"NOT {name}" for name, present in rule.items())
