"""Names for the array types that pass between the packages."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
# One input's floats, perhaps still inside a state: wrapping them in an array would cost more than
# most that is done with them.
Row: TypeAlias = "Floats | memoryview[float]"
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
# What an encoder takes: uint8 images or float32 feature rows.
Inputs = NDArray[np.uint8] | NDArray[np.float32]

_FLOAT = np.dtype(np.float32)


def stacked(rows: Sequence[Row]) -> Floats:
    """Read-only, and a copy: a state's floats are not aligned, which native code may count on."""
    return np.ndarray((len(rows), len(rows[0])), _FLOAT, b"".join(rows))  # type: ignore[arg-type]


def softmax(logits: Floats) -> Floats:
    """Softmax over the last axis."""
    weights = logits - np.maximum.reduce(logits, axis=-1, keepdims=True)
    return normalised(np.exp(weights, out=weights))


def normalised(weights: Floats) -> Floats:
    """Divides by the sum over the last axis, in place."""
    weights /= np.add.reduce(weights, axis=-1, keepdims=True)
    return weights
