"""A head for one row, whose inputs and outputs are bound to buffers once."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from conceptserve_runtime._common import Floats
from ._sessions import Session, native


class BoundHead(threading.local):
    """Write to `inputs`, call `run`, and copy from `outputs`. Each thread gets its own buffers."""

    def __init__(self, session: Session, shapes: Mapping[str, tuple[int, ...]]) -> None:
        #: By name, as arrays; and in `inputs` as flat views, which take single numbers faster.
        self.arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        self.inputs: dict[str, Any] = {
            name: array.reshape(-1).data for name, array in self.arrays.items()
        }
        #: To clear `mask` and `values` with.
        self.zeros = np.zeros(shapes["mask"][1], np.float32).data
        names = [output.name for output in session.get_outputs()]
        self.outputs: dict[str, Floats] = {
            name: np.empty_like(example)
            for name, example in zip(names, session.run(names, self.arrays), strict=True)
        }
        self._binding = binding = session.io_binding()
        for bind, arrays in (binding.bind_input, self.arrays), (binding.bind_output, self.outputs):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self.run: Callable[[], None] = partial(
            native(session).run_with_iobinding, binding._iobinding, None
        )
