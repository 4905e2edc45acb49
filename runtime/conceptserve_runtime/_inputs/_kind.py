"""The interface of an input kind, which holds all that differs between pictures and rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from conceptserve_runtime._common import Flags, Inputs, Pixels


@dataclass(frozen=True, slots=True)
class Prepared:
    """One input as the encoder takes it, and the SHA-256 that names it in the audit log."""

    array: Inputs
    digest: str


class InputKind(ABC):
    """What one model takes as its input, and how that becomes the encoder's array."""

    #: Names the request's field, the encoder's input and, for a file, its column in `labels.csv`.
    name: ClassVar[str]
    #: What a message calls it, such as "an image".
    noun: ClassVar[str]
    #: The backbone that a run gets unless it names one. Empty where the choice is not the user's.
    default_backbone: ClassVar[str] = ""
    #: The type and the shape of one prepared input.
    dtype: ClassVar[type[np.uint8 | np.float32]]
    shape: list[int]
    #: Whether a value may be missing. It is then NaN in the array, and the encoder imputes it.
    allows_missing = False

    @abstractmethod
    def prepare(
        self, given: Any, frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        """Checks and converts one input. Raises `InvalidInputError` with what is wrong with it."""

    @abstractmethod
    def synthetic(self, count: int) -> Inputs:
        """Makes inputs for the self-test. They are nobody's record, so a bundle can hold them."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Returns what GetModel says about the input."""

    def is_quick(self, given: Any) -> bool:
        """Whether, at a glance, preparing this input costs no more than encoding it."""
        return True

    def preview(self, content: bytes, frame: int | None, max_pixels: int) -> Pixels | None:
        """Returns what the model sees of a file, as a picture; None if it takes no file."""
        return None

    def far_outside(self, inputs: Inputs) -> Flags | None:
        """Marks the values of a batch that are far outside their range; None if none is known."""
        return None

    def names_of(self, marked: Iterable[object]) -> tuple[str, ...]:
        """Names the values of a prepared input that are marked true, such as the missing ones."""
        return ()

    def blank(self, count: int) -> Inputs:
        """Makes a batch of zeros."""
        return cast(Inputs, np.zeros((count, *self.shape), self.dtype))
