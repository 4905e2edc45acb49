"""The interface of an input kind, which holds all that differs between the kinds of input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices, Inputs, Pixels

#: An encoder's inputs, by name.
Feed = dict[str, Inputs]
#: A stretch of a text, as (start, end) in code points.
Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Prepared:
    """One input as the encoder takes it, and the SHA-256 that names it in the audit log."""

    array: Inputs
    digest: str
    #: Whether the array holds only the start of the input.
    truncated: bool = False
    #: A text as the caller gave it, for the highlights to point into.
    text: str = field(default="", repr=False)
    #: What a graph's file calls its nodes, for the drawing.
    names: tuple[str, ...] = field(default=(), repr=False)


class Spot(NamedTuple):
    """Where a preview shows a node. `y` is a share of its height, and the others of its width."""

    name: str
    x: float
    y: float
    radius: float


class Preview(NamedTuple):
    """What a model sees of an input, as a picture."""

    pixels: Pixels
    nodes: Sequence[Spot] = ()


class Occlusions(NamedTuple):
    """An input, and then copies of it that each lack a part."""

    inputs: Inputs
    #: For each column of a heat map, the copy that lacks it, counted from 0.
    copy_of: Indices
    #: For a text, what each column stands for.
    spans: Sequence[Span] = ()


class InputKind(ABC):
    """What one model takes as its input, and how that becomes the encoder's array."""

    #: Names the request's field, the encoder's input and its column in `labels.csv`.
    name: str
    #: What a message calls it, such as "an image".
    noun: str
    #: The backbone that a run gets unless it names one. Empty where the choice is not the user's.
    default_backbone: ClassVar[str] = ""
    #: The type and the shape of one prepared input. 0 is a length that differs between inputs.
    dtype: Any
    shape: list[int]
    #: Whether the encoder takes one array of one shape, which a GPU can have buffers bound for.
    is_fixed = True
    #: Whether its heat maps come from `occlusions`.
    has_occlusions = False
    #: The columns of the row that it is or has. 0 if there is none.
    row_width = 0
    #: Whether a value of that row may be missing. It is then NaN, and the encoder imputes it.
    allows_missing = False

    @property
    def parts(self) -> tuple["InputKind", ...]:
        """What a caller gives, each under its `name`. A row comes last."""
        return (self,)

    @property
    def files(self) -> Mapping[str, bytes]:
        """The files that it needs, which travel with a run and its bundles."""
        return {}

    @property
    def graph_shape(self) -> list[int | None]:
        """The shape of one input in the encoder's graph. None is an axis that varies."""
        return list(self.shape)

    @property
    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """The fields of a manifest or a run's record from which `input_kind` makes it again."""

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

    @abstractmethod
    def summary(self) -> str:
        """Returns a phrase for people, such as "one picture, at 128 by 128 pixels"."""

    def check(self, synthetic: Inputs) -> None:
        """Raises unless it can prepare inputs here, as it did when it made those."""
        return

    def is_quick(self, given: Any) -> bool:
        """Whether, at a glance, preparing this input costs no more than encoding it."""
        return True

    def preview(self, prepared: Prepared) -> Preview | None:
        """Returns what the model sees of an input; None if there is nothing to draw."""
        return None

    def occlusions(self, prepared: Prepared) -> Occlusions:
        """For a kind that `has_occlusions`: takes each word or node out of an input in turn."""
        raise NotImplementedError

    def stack(self, arrays: Sequence[Inputs]) -> Inputs:
        """Makes a batch of prepared inputs."""
        return np.stack(arrays)

    def join(self, main: Inputs, rows: Floats | None) -> Inputs:
        """Puts the arrays of its `parts` together, for one input or a batch."""
        return main

    def split(self, inputs: Inputs) -> Feed:
        """Returns the array of each of its `parts`."""
        return {self.name: inputs}

    def run(
        self, graph: Callable[[Feed], Sequence[Floats]], inputs: Inputs, beside: Feed | None = None
    ) -> Sequence[Floats]:
        """Gives a graph a batch, and any inputs `beside` it, in as many calls as suit the kind."""
        return graph({self.name: np.ascontiguousarray(inputs), **(beside or {})})

    def rows_of(self, inputs: Inputs) -> Floats | None:
        """Returns the rows of a batch, as a view; None if it has none."""
        return None

    def far_outside(self, rows: Floats) -> Flags | None:
        """Marks the values of rows that are far outside their range; None if none is known."""
        return None

    def names_of(self, marked: Iterable[object]) -> tuple[str, ...]:
        """Names the values of a row that are marked true, such as the missing ones."""
        return ()

    def blank(self, count: int) -> Inputs:
        """Makes a batch that says nothing, such as one of zeros."""
        return np.zeros((count, *self.shape), self.dtype)


def padded_stack(arrays: Sequence[Inputs]) -> Inputs:
    """Stacks arrays, with rows of zeros after those that are shorter than the longest."""
    batch = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for padded, array in zip(batch, arrays, strict=True):
        padded[: len(array)] = array
    return batch
