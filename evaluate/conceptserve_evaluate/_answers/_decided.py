"""What a server would decide and refer for each sample of a set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices
from conceptserve_runtime._decision import Engine, Labels, Mode, Task
from ._answering import Encoded, answerer


@dataclass(frozen=True)
class Decided:
    """Each sample's true label, class probabilities, decision, and reasons to refer."""

    task: Task
    labels: Labels
    probs: Floats
    decisions: Labels
    reasons: dict[str, Flags]

    @property
    def classes(self) -> Sequence[str]:
        """The classes that can be found or missed. A number has none."""
        return self.task.classes if self.task.is_discrete else ()

    @cached_property
    def referred(self) -> Flags:
        """The samples that have any reason to be referred."""
        return np.asarray(np.any(list(self.reasons.values()), axis=0))

    @property
    def wrong(self) -> Flags:
        """The samples whose decision is not their label."""
        return self.task.marks(self.labels, self.decisions) < 1

    @cached_property
    def truth(self) -> Floats:
        """[N, classes]: 1 for each class that a sample has."""
        return self.task.targets(self.labels)[:, : len(self.classes)]

    @cached_property
    def called(self) -> Floats:
        """[N, classes]: 1 for each class that its decision names."""
        return self.task.targets(self.decisions)[:, : len(self.classes)]

    def confidences(self) -> tuple[Floats, Flags]:
        """The probability of the likeliest answer to each question, and whether that is true."""
        probs, truth = map(self.task.alternatives, (self.probs, self.truth))
        chosen = np.take_along_axis(truth, probs.argmax(axis=-1, keepdims=True), axis=-1)
        return probs.max(axis=-1).ravel(), chosen.ravel() > 0

    def take(self, rows: Indices) -> "Decided":
        """Returns the samples at these positions."""
        reasons = {name: flags[rows] for name, flags in self.reasons.items()}
        return Decided(
            self.task, self.labels[rows], self.probs[rows], self.decisions[rows], reasons
        )


def decide(engine: Engine, data: Encoded, mode: Mode, stated: Floats | None = None) -> Decided:
    """Answers for every sample, under the corrections `stated`, in which NaN is none."""
    stated = np.full_like(data.concepts, np.nan) if stated is None else stated
    mask = (~np.isnan(stated)).astype(np.float32, order="C")
    values = np.nan_to_num(stated).astype(np.float32, order="C")
    probs = answerer(engine, mode)(data.encodings, mask, values)
    decisions, reasons = engine.task.decisions(probs), engine.referrals(data.encodings, probs)
    return Decided(engine.task, data.labels, probs, decisions, reasons)
