"""x"""

from dataclasses import dataclass

from conceptserve_runtime._common import Floats
from ._guard import SHIFTED_ABOVE
from ._modes import Mode


@dataclass(slots=True, eq=False)
class Outcome:
    """An answer as arrays in the schema's order: the server's hot path builds no dictionaries."""

    label_index: int
    class_probs: Floats
    concept_probs: Floats
    trust: float
    head_label_index: int
    mode: Mode
    shift_score: float | None
    rule: dict[str, bool] | None = None
    missing: tuple[str, ...] = ()

    @property
    def shifted(self) -> bool:
        """Whether the input is flagged as unlike the training data."""
        return self.shift_score is not None and self.shift_score > SHIFTED_ABOVE

    @property
    def overruled(self) -> bool:
        """Whether the head alone would give another label."""
        return self.label_index != self.head_label_index

    def is_below(self, confidence: float) -> bool:
        """Whether the label is less probable than that."""
        return confidence > 0 and self.class_probs.item(self.label_index) < confidence
