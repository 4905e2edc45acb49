"""Names for the array types that pass between the packages."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
# What an encoder takes: uint8 images or float32 feature rows.
Inputs = NDArray[np.uint8] | NDArray[np.float32]


def softmax(logits: Floats) -> Floats:
    """Softmax over the last axis."""
    weights = logits - np.maximum.reduce(logits, axis=-1, keepdims=True)
    return normalised(np.exp(weights, out=weights))


def normalised(weights: Floats) -> Floats:
    """Divides by the sum over the last axis, in place."""
    weights /= np.add.reduce(weights, axis=-1, keepdims=True)
    return weights
