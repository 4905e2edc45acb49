"""Runs an encoder on a few fixed batch sizes, each with buffers that are bound once.

On a GPU every new shape costs a search for convolution kernels and fresh memory. So a batch is
padded to the next size, and each size has run before the first request. None of this needs a GPU.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from conceptserve_runtime._common import DeviceFailedError, Floats, Inputs
from ._sessions import Session

_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
_NO_CAPTURE = -1
# ONNX Runtime runs a graph twice as usual, and captures the third run.
_RUNS_TO_CAPTURE = 3


def batch_sizes(largest: int) -> list[int]:
    """The powers of two below `largest`, and itself: padding is less than half of any batch."""
    return [*(1 << power for power in range((largest - 1).bit_length())), largest]


@dataclass(frozen=True)
class _Slot:
    """What is bound for one batch size."""

    binding: Any
    options: Any
    device_input: Any
    #: Empty where the session writes into the host's buffers.
    device_outputs: dict[str, Any]


class BoundEncoder:
    """An encoder with bound buffers. Safe to call from several threads, which take turns.

    `pin` is given each host buffer. With `captured`, each size is a CUDA graph of its own. With
    `thread`, every run is made there.
    """

    def __init__(
        self,
        session: Session,
        largest: int,
        device: str,
        index: int = 0,
        pin: Callable[[np.ndarray], None] = lambda buffer: None,
        *,
        captured: bool = False,
        thread: Executor | None = None,
    ) -> None:
        self._session, self._device, self._index = session, device, index
        self._thread, self._lock = thread, threading.Lock()
        (source,) = session.get_inputs()
        self._inputs = np.zeros((largest, *source.shape[1:]), _INPUT_TYPES[source.type])
        # The largest first, so that the others fit in the memory that it leaves.
        feed = {source.name: self._inputs}
        examples = self._on_thread(lambda: session.run(None, feed, _run_options(_NO_CAPTURE)))
        names = [output.name for output in session.get_outputs()]
        self._outputs = dict(zip(names, map(np.empty_like, examples), strict=True))
        for buffer in (self._inputs, *self._outputs.values()):
            pin(buffer)

        self.sizes = batch_sizes(largest)
        self._slots = {size: self._bind(source.name, size, captured) for size in self.sizes}
        for size in reversed(self.sizes):
            for _ in range(_RUNS_TO_CAPTURE if captured else 1):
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
            size = next(size for size in self.sizes if size >= count)
            with self._lock:
                self._inputs[:count], self._inputs[count:size] = part, 0
                self._run(size)
                for name, host in self._outputs.items():
                    results[name][start : start + count] = host[:count]
        return results

    def _bind(self, input_name: str, size: int, captured: bool) -> _Slot:
        def on_device(host: np.ndarray) -> Any:
            return ort.OrtValue.ortvalue_from_shape_and_type(
                host[:size].shape, host.dtype.type, self._device, self._index
            )

        options = _run_options(size if captured else _NO_CAPTURE)
        slot = _Slot(self._session.io_binding(), options, on_device(self._inputs), {})
        slot.binding.bind_ortvalue_input(input_name, slot.device_input)
        for name, host in self._outputs.items():
            if captured:  # A replay writes to fixed addresses on the device, and copies nothing.
                slot.device_outputs[name] = on_device(host)
                slot.binding.bind_ortvalue_output(name, slot.device_outputs[name])
            else:
                shape = host[:size].shape
                slot.binding.bind_output(name, "cpu", 0, host.dtype.type, shape, host.ctypes.data)
        return slot

    def _run(self, size: int) -> None:
        slot = self._slots[size]

        def run() -> None:
            # The copy has ended when it returns, and the run waits for its own stream without the
            # GIL. The binding's `synchronize_*` would keep the GIL, and wait for every stream.
            slot.device_input.update_inplace(self._inputs[:size])
            self._session.run_with_iobinding(slot.binding, slot.options)
            for name, value in slot.device_outputs.items():
                self._outputs[name][:size] = value.numpy()

        try:
            self._on_thread(run)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise DeviceFailedError(f"The encoder failed on {self._device}: {error}") from error

    def _on_thread(self, work: Callable[[], Any]) -> Any:
        return self._thread.submit(work).result() if self._thread else work()


def _run_options(graph_id: int) -> Any:
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    return options
