"""A task and its outcome. Every task's head gives one logit for each of the model's `classes`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._bundle import Referral, Threshold
from conceptserve_runtime._common import (
    Flags,
    Floats,
    Indices,
    InvalidInputError,
    OutOfRangeError,
    PreconditionError,
    quoted,
    same_name,
    suggestion,
)
from .._batch import Answers
from .._guard import SHIFTED_ABOVE, Guard, Mode

REFER_REASONS = ("shifted", "uncertain", "out_of_range")
#: True or predicted labels: positions [N], numbers [N], or [N, L] with 1 for each that applies.
Labels = NDArray[Any]
#: From class probabilities [N, L] to how far each row is past a goal; above 0 it is reached.
Lead = Callable[[Floats], Floats]


@dataclass(slots=True, eq=False)
class Outcome:
    """One input's answer, as arrays in the schema's order, which spares the server dictionaries."""

    label_index: int
    class_probs: Floats
    #: A measured concept is in its own unit.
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
    #: Whether the model read only the start of a text.
    truncated: bool = False
    #: For multi-label: the classes that apply.
    labels: tuple[str, ...] = ()
    #: For a number: the estimate and its interval.
    value: float | None = None
    interval: tuple[float, float] | None = None
    #: `overruled`, for a task whose label is not one class.
    head_differs: bool | None = None
    #: For such a task, what `is_below` goes by.
    confidence: float | None = None
    #: From a model with variances: each concept's uncertainty, and the class's.
    concept_uncertainty: list[float] | None = None
    class_uncertainty: float | None = None
    #: Whether the input is like those that the model got wrong in validation.
    likely_mistake: bool = False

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
        differs = self.head_differs
        return self.label_index != self.head_label_index if differs is None else differs

    def is_below(self, confidence: float) -> bool:
        """Whether the label is less probable than that."""
        if self.confidence is not None:
            return self.confidence < confidence
        return confidence > 0 and self.class_probs.item(self.label_index) < confidence


class Subject(NamedTuple):
    """Something to explain: its `total`, and how much of each logit counts towards that."""

    name: str
    total: float
    weights: Floats


class Task(ABC):
    """All that differs between kinds of label, so that no other code branches on the kind."""

    name: ClassVar[str]
    #: What a message calls one label.
    noun: ClassVar[str]
    #: What the mean of `marks` is called.
    metric: ClassVar[str] = "accuracy"
    #: Whether the class probabilities add up to 1.
    is_exclusive: ClassVar[bool] = True
    #: Whether a label is one class, so that samples can be grouped by it.
    has_one_class: ClassVar[bool] = False
    #: Whether a label is right or wrong, and its classes are findings that can be missed.
    is_discrete: ClassVar[bool] = True
    #: The attributes of an outcome that only this task fills.
    reply_fields: ClassVar[tuple[str, ...]] = ()
    #: The ONNX operator that does what `link` does.
    link_operator: ClassVar[str] = "Softmax"
    #: The rule that weighs the model's answer against the corrections' evidence.
    evidence_model: ClassVar[type[Guard]] = Guard

    def __init__(
        self,
        classes: Sequence[str],
        thresholds: Sequence[Threshold] = (),
        referral: Referral | None = None,
        interval_tail: float = 0.05,
    ) -> None:
        self.classes = classes
        self._positions = {name: position for position, name in enumerate(classes)}
        self._thresholds = [(self._positions[each.label], each.threshold) for each in thresholds]
        #: The positions of the classes that have a threshold.
        self.thresholded = [column for column, _ in self._thresholds]
        self._least_probability = referral.least_probability if referral else 0.0
        self._interval_tail = interval_tail

    @abstractmethod
    def truth(self, text: str, field: str = "label") -> Any:
        """Reads one label, as an item of `Labels`. Raises if the model cannot have it."""

    @abstractmethod
    def given(self, label: NDArray[Any]) -> Labels:
        """Checks one label that a program gives. Raises ValueError or as `truth` does."""

    @abstractmethod
    def text_of(self, label: Any) -> str:
        """Writes one item of `Labels`."""

    @abstractmethod
    def labels(self, class_probs: Floats) -> Labels:
        """Returns each row's predicted label."""

    @abstractmethod
    def targets(self, labels: Labels) -> Floats:
        """Returns the class probabilities [N, L] that state these labels with certainty."""

    @abstractmethod
    def marks(self, labels: Labels, predicted: Labels) -> NDArray[np.float64]:
        """Scores each row, with 1 the best. Their mean is the task's `metric`."""

    @abstractmethod
    def strata(self, labels: Labels) -> Indices:
        """Sorts rows into a few groups of like labels."""

    @abstractmethod
    def sureness(self, class_probs: Floats, decisions: Labels) -> Floats:
        """How probable each row's decision is."""

    @abstractmethod
    def goal(self, target: str) -> Lead:
        """Reads what a counterfactual is to reach."""

    @abstractmethod
    def subjects(self, logits: Floats, baseline: Floats, classes: Sequence[int]) -> list[Subject]:
        """What to explain of one input's logits [L], of which `baseline` is every input's."""

    @abstractmethod
    def _complete(self, outcomes: list[Outcome], answers: Answers) -> None:
        """Sets the outcomes' fields that are the task's own."""

    @staticmethod
    def link(logits: Floats) -> Floats:
        """Turns the head's logits into probabilities: the softmax over the last axis."""
        weights = logits - np.maximum.reduce(logits, axis=-1, keepdims=True)
        return normalised(np.exp(weights, out=weights))

    @staticmethod
    def alternatives(class_probs: Floats) -> Floats:
        """Lays [..., L] out as [..., questions, answers], so that the last axis adds up to 1."""
        return class_probs[..., None, :]

    @classmethod
    def require_one_class(cls, feature: str, instead: str) -> None:
        """Refuses, by name, a feature that needs each sample to have one class."""
        if not cls.has_one_class:
            raise PreconditionError(
                f"{feature} needs one class for each sample, so it does not work with "
                f"--task {cls.name}. {instead}",
                reason="TASK_UNSUPPORTED",
            )

    def summary(self) -> str:
        """Says in a few words what the label can be."""
        return f"{len(self.classes)} classes"

    def parse_label(self, text: str) -> int | None:
        """Returns the position of the class that a cell or a request names, if there is one."""
        return self._positions.get(same_name(text, self._positions) or text)

    def position(self, name: str, field: str) -> int:
        """Returns the position of a class. Raises if there is none of that name."""
        if (position := self.parse_label(name)) is None:
            listed = f"Its classes are {quoted(list(self.classes), limit=400)}."
            raise InvalidInputError(
                f"This model has no class {quoted(name)}. "
                + suggestion(str(name), self.classes, listed),
                reason="UNKNOWN_CLASS",
                field=field,
                metadata={"class": str(name)[:200]},
            )
        return position

    def explainable(self, name: str, field: str) -> int:
        """Checks a name that a caller wants explained, and returns its place for `subjects`."""
        return self.position(name, field)

    def explained(self, outcome: Outcome) -> list[int]:
        """The classes to explain when the caller names none."""
        return [outcome.label_index]

    def spelling(self, text: str) -> str:
        """Checks an expert's label, and returns it as it is stored."""
        return self.text_of(self.truth(text))

    def agree(self, one: str, other: str) -> bool:
        """Whether two labels, as replies write them, count as the same."""
        return one == other

    def decisions(self, class_probs: Floats) -> Labels:
        """Returns each row's label to act on."""
        return self.labels(class_probs)

    def accuracy(self, labels: Labels, class_probs: Floats) -> float:
        """Returns the task's headline `metric`."""
        return float(self.marks(labels, self.labels(class_probs)).mean())

    def likelihood(self, labels: Labels, class_probs: Floats) -> Floats:
        """Returns [N, questions]: the probability that was given to the truth."""
        truth = self.alternatives(self.targets(labels))
        found: Floats = np.vecdot(truth, self.alternatives(class_probs))
        return found

    def is_uncertain(self, class_probs: Floats, decisions: Labels) -> Flags:
        """Whether each row's decision is too improbable to act on."""
        return self.sureness(class_probs, decisions) < self._least_probability

    def outcomes(self, answers: Answers, mode: Mode) -> list[Outcome]:
        """Splits a batch's answers by row. Raises if one is not finite."""
        labels = head_labels = answers.class_probs.argmax(axis=1).tolist()
        # argmax stops at a NaN, so this checks the whole row.
        if not all(map(math.isfinite, map(answers.class_probs.item, count(), labels))):
            raise OutOfRangeError("state")
        if mode is not Mode.AS_TRAINED:
            head_labels = answers.head_probs.argmax(axis=1).tolist()
        rows = answers.class_probs, answers.concept_probs, answers.trust.tolist()
        outcomes = list(
            map(Outcome, labels, *rows, head_labels, repeat(mode), repeat(None), labels)
        )
        if self.reply_fields or self._thresholds or self._least_probability:
            self._complete(outcomes, answers)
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

    def sureness_of(self, outcome: Outcome) -> float:
        """How probable one answer's decision is."""
        class_probs = outcome.class_probs[None]
        return float(self.sureness(class_probs, self.decisions(class_probs))[0])


def normalised(weights: Floats) -> Floats:
    """Divides by the sum over the last axis, in place."""
    weights /= np.add.reduce(weights, axis=-1, keepdims=True)
    return weights
