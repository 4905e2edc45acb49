"""A batch as arrays: the encoded inputs with their corrections, and the answers to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices

#: Kept in the state beside the encoder's outputs, so that a guarded correction costs one row of
#: the head: the class probabilities before any correction.
UNCORRECTED = "uncorrected_probs"
#: Outputs of the head, which come together.
UNCERTAINTY = ("concept_uncertainty", "class_uncertainty")


@dataclass(slots=True)
class CorrectedBatch:
    """Encoded inputs with what a person has said about each. The corrections are [N, K]."""

    encodings: Mapping[str, Floats]
    mask: Floats
    values: Floats
    #: 0 where a masked value is only a guess at the rest of an exclusive group. None is all ones.
    stated: Floats | None = None
    #: 0 where the person cannot judge the concept. None is all ones.
    judgeable: Floats | None = None

    def __len__(self) -> int:
        return len(self.mask)

    @property
    def said(self) -> Flags:
        """Where the person gave the value, or it follows from what they gave."""
        return (self.mask if self.stated is None else self.mask * self.stated) > 0.5

    def take(self, rows: Indices | slice) -> "CorrectedBatch":
        """Returns those rows, which may repeat."""
        return CorrectedBatch(
            {name: values[rows] for name, values in self.encodings.items() if name != "embedding"},
            self.mask[rows],
            self.values[rows],
            None if self.stated is None else self.stated[rows],
            None if self.judgeable is None else self.judgeable[rows],
        )

    def with_values(self, where: Flags, values: Floats | float) -> "CorrectedBatch":
        """Returns the batch as it would be if the person also gave these values."""
        one = np.float32(1)
        return replace(
            self,
            mask=np.where(where, one, self.mask),
            values=np.where(where, values, self.values).astype(np.float32, copy=False),
            stated=None if self.stated is None else np.where(where, one, self.stated),
        )


@dataclass(slots=True)
class Answers:
    """The answers to a batch."""

    class_probs: Floats  # [N, L]
    concept_probs: Floats  # [N, K]
    #: [N]: 1 when the head decides alone, 0 when the corrections do.
    trust: Floats
    #: [N, L]: what the head alone says.
    head_probs: Floats
    #: [N, L, K], if the head answers through rules.
    rule_literals: Floats | None = None
    #: [N, K] and [N, 1], if the head knows the variances of its embeddings.
    uncertainty: tuple[Floats, Floats] | None = None
