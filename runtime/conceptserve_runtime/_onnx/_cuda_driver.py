"""What ONNX Runtime's Python API leaves to NVIDIA's driver."""

import ctypes
import logging
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from conceptserve_runtime._common import DeviceError

_log = logging.getLogger(__name__)
_FOR_EVERY_CONTEXT = 1  # CU_MEMHOSTREGISTER_PORTABLE


class Gpu:
    """One GPU. Making it raises unless the driver finds it."""

    def __init__(self, index: int) -> None:
        try:
            self._driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            raise DeviceError("CUDA cannot be used: no NVIDIA driver is installed.") from None
        if status := self._driver.cuInit(0):
            raise DeviceError(
                "CUDA cannot be used: the NVIDIA driver finds no working GPU "
                f"(cuInit gave {status})."
            )
        self._device = ctypes.c_int()
        if self._driver.cuDeviceGet(ctypes.byref(self._device), index):
            raise DeviceError(f"CUDA cannot be used: there is no GPU {index}. The first is 0.")

    @property
    def name(self) -> str:
        """The kind of card, such as "NVIDIA L4"."""
        name = ctypes.create_string_buffer(256)
        self._driver.cuDeviceGetName(name, len(name), self._device)
        return name.value.decode()

    def pin(self, buffer: np.ndarray) -> None:
        """Locks the array's pages for as long as it lives, so that copies skip a staging step."""
        address, size = ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(buffer.nbytes)
        with self._current():
            status = self._driver.cuMemHostRegister_v2(address, size, _FOR_EVERY_CONTEXT)
        if status:
            _log.warning("A buffer is not pinned (CUDA error %d), so copies are slower.", status)
        else:
            weakref.finalize(buffer, self._unpin, address).atexit = False

    def _unpin(self, address: ctypes.c_void_p) -> None:
        with self._current():
            self._driver.cuMemHostUnregister(address)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """The primary context, which is the one that ONNX Runtime uses."""
        context = ctypes.c_void_p()
        self._driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), self._device)
        self._driver.cuCtxPushCurrent_v2(context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(ctypes.byref(context))
            self._driver.cuDevicePrimaryCtxRelease_v2(self._device)
