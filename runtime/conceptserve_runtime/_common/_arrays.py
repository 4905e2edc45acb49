"""Names for the array types that pass between the packages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FLOAT = np.dtype(np.float32)
Floats = NDArray[np.float32]
# One input's floats, perhaps still inside a state: wrapping them in an array would cost more than
# most that is done with them.
Row: TypeAlias = "Floats | memoryview[float]"
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
# What an encoder takes, in the type and shape that its input kind states.
Inputs = NDArray[Any]
