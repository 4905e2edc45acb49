"""A measured concept: a number in its own unit, which the graphs hold as a level from 0 to 1."""

from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from conceptserve_runtime._common import Floats
from ._operating import AllowedRange

# A value is far outside when it passes the training range by this share of that range's width.
_MARGIN = 0.1


class Measure(AllowedRange):
    """The scale of one measured concept. A correction outside `min` and `max` is refused."""

    #: Rising values and their levels, with straight lines between. They span the training data.
    values: tuple[float, ...] = Field(min_length=2)
    levels: tuple[float, ...] = Field(min_length=2)
    #: How far the predicted level is from the true one, as a standard deviation.
    error: float = Field(default=0.2, gt=0)

    @model_validator(mode="after")
    def _check_scale(self) -> Self:
        rises = all(a < b for each in (self.values, self.levels) for a, b in pairwise(each))
        if len(self.values) != len(self.levels) or not rises:
            raise ValueError("`values` and `levels` must be equally many, and rise")
        if (self.levels[0], self.levels[-1]) != (0, 1):
            raise ValueError("`levels` must run from 0 to 1")
        return self

    @property
    def lowest(self) -> float:
        """The lowest value in the training data."""
        return self.values[0]

    @property
    def highest(self) -> float:
        """The highest value in the training data."""
        return self.values[-1]

    def level(self, amounts: ArrayLike) -> Floats:
        """Converts values to levels. One beyond the training range counts as that range's end."""
        values = np.asarray(self.values, np.float32)  # As they were before they were written.
        return np.asarray(np.interp(np.asarray(amounts), values, self.levels), np.float32)

    def amount(self, levels: ArrayLike) -> Floats:
        """Converts levels to values."""
        return np.asarray(np.interp(np.asarray(levels), self.levels, self.values), np.float32)

    def is_far_outside(self, amount: float) -> bool:
        """Whether a person should look again at a value that the model has never seen."""
        margin = _MARGIN * (self.highest - self.lowest)
        is_near = self.lowest - margin <= amount <= self.highest + margin
        return not is_near or amount < 0 <= self.lowest
