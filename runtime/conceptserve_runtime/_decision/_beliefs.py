"""What a model believes about the concepts, and how far corrections are from that."""

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats

# Makes members that were all predicted as 0 share equally.
_FLOOR = np.float32(1e-30)


class Beliefs:
    """A model scores each concept alone, though exactly one of an exclusive group is present."""

    def __init__(self, schema: Schema) -> None:
        self._members = schema.membership()[[group.exclusive for group in schema.groups]]
        in_group = self._members.sum(axis=0)
        self._alone, self._floor = 1 - in_group, _FLOOR * in_group
        # Naming another member moves two concepts, and is one statement.
        self._weights = 1 - in_group / 2

    def shares(self, concept_probs: Floats, mask: Floats | None = None) -> Floats:
        """[N, K], with each exclusive group adding up to 1. A corrected 0 stays exactly 0."""
        if not len(self._members):
            return concept_probs
        floor = self._floor if mask is None else self._floor * (1 - mask)
        floored: Floats = concept_probs + floor
        totals = np.maximum(floored @ self._members.T, _FLOOR)
        floored /= totals @ self._members + self._alone
        return floored

    def surprises(self, concept_probs: Floats, said: Floats, values: Floats) -> Floats:
        """[N, K]: how far each statement is from the model's belief. A 0.5 is no surprise."""
        distance: Floats = np.abs((values - self.shares(concept_probs)) * (2 * values - 1))
        distance *= said
        distance *= self._weights
        return distance
