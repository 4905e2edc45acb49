"""What a server would decide and refer for each sample of a set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices
from conceptserve_runtime._decision import Engine, Mode
from ._answering import Encoded, answerer


@dataclass(frozen=True)
class Decided:
    """Each sample's true class, class probabilities, decision, and reasons to refer."""

    classes: tuple[str, ...]
    labels: Indices
    probs: Floats
    decisions: Indices
    reasons: dict[str, Flags]

    @cached_property
    def referred(self) -> Flags:
        """The samples that have any reason to be referred."""
        return np.asarray(np.any(list(self.reasons.values()), axis=0))

    @property
    def wrong(self) -> Flags:
        """The samples whose decision is not their class."""
        return np.not_equal(self.decisions, self.labels)

    @property
    def truth(self) -> Floats:
        """[N, L]: 1 for each sample's class."""
        return np.eye(len(self.classes), dtype=np.float32)[self.labels]

    def take(self, rows: Indices) -> "Decided":
        """Returns the samples at these positions."""
        reasons = {name: flags[rows] for name, flags in self.reasons.items()}
        return Decided(
            self.classes, self.labels[rows], self.probs[rows], self.decisions[rows], reasons
        )


def decide(engine: Engine, data: Encoded, mode: Mode, stated: Floats | None = None) -> Decided:
    """Answers for every sample, under the corrections `stated`, in which NaN is none."""
    stated = np.full_like(data.concepts, np.nan) if stated is None else stated
    mask = (~np.isnan(stated)).astype(np.float32, order="C")
    values = np.nan_to_num(stated).astype(np.float32, order="C")
    probs = answerer(engine, mode)(data.encodings, mask, values)
    decisions, reasons = engine.task.decisions(probs), engine.referrals(data.encodings, probs)
    return Decided(engine.manifest.classes, data.labels, probs, decisions, reasons)
