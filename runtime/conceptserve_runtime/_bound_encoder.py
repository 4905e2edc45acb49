"""Runs an encoder on a few fixed batch sizes, each with buffers that are bound once.

On a GPU every new shape costs a search for convolution kernels and fresh memory. So a batch is
padded to the next size, and each size has run before the first request. None of this needs a GPU.
"""

import threading
from collections.abc import Callable

import numpy as np
import onnxruntime as ort

from conceptserve_runtime._arrays import Floats, Inputs
from conceptserve_runtime._errors import DeviceFailedError
from conceptserve_runtime._sessions import Session

_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}


def batch_sizes(largest: int) -> list[int]:
    """The powers of two below `largest`, and itself: padding is less than half of any batch."""
    return [*(1 << power for power in range((largest - 1).bit_length())), largest]


class BoundEncoder:
    """Safe to call from several threads, which take turns. `pin` is given each host buffer."""

    def __init__(
        self,
        session: Session,
        largest: int,
        device: str,
        index: int = 0,
        pin: Callable[[np.ndarray], None] = lambda buffer: None,
    ) -> None:
        self._session, self._device, self._lock = session, device, threading.Lock()
        (source,) = session.get_inputs()
        self._inputs = np.zeros((largest, *source.shape[1:]), _INPUT_TYPES[source.type])
        # The largest first, so that the others fit in the memory that it leaves.
        examples = session.run(None, {source.name: self._inputs})
        names = [output.name for output in session.get_outputs()]
        self._outputs = dict(zip(names, map(np.empty_like, examples), strict=True))
        for buffer in (self._inputs, *self._outputs.values()):
            pin(buffer)

        self._bound = {}
        for size in batch_sizes(largest):
            shape = self._inputs[:size].shape
            on_device = ort.OrtValue.ortvalue_from_shape_and_type(
                shape, self._inputs.dtype.type, device, index
            )
            binding = session.io_binding()
            binding.bind_ortvalue_input(source.name, on_device)
            for name, host in self._outputs.items():
                binding.bind_output(
                    name, "cpu", 0, host.dtype.type, host[:size].shape, host.ctypes.data
                )
            self._bound[size] = (on_device, binding)
        for size in reversed(self._bound):
            self._run(size)

    def __call__(self, inputs: Inputs) -> dict[str, Floats]:
        """Every output, by name, for a batch of any size."""
        if (inputs.shape[1:], inputs.dtype) != (self._inputs.shape[1:], self._inputs.dtype):
            raise ValueError(f"The encoder cannot take {inputs.dtype} {list(inputs.shape)}.")
        results = {
            name: np.empty((len(inputs), *host.shape[1:]), host.dtype)
            for name, host in self._outputs.items()
        }
        for start in range(0, len(inputs), len(self._inputs)):
            count = len(part := inputs[start : start + len(self._inputs)])
            size = next(size for size in self._bound if size >= count)
            with self._lock:
                self._inputs[:count], self._inputs[count:size] = part, 0
                self._run(size)
                for name, host in self._outputs.items():
                    results[name][start : start + count] = host[:count]
        return results

    def _run(self, size: int) -> None:
        on_device, binding = self._bound[size]
        try:
            on_device.update_inplace(self._inputs[:size])
            binding.synchronize_inputs()
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise DeviceFailedError(f"The encoder failed on {self._device}: {error}") from error
