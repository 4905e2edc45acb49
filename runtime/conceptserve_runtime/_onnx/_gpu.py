"""How the encoder uses a GPU: the providers' options, and what only NVIDIA's driver can do."""

import ctypes
import hashlib
import logging
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import onnxruntime as ort

from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import DeviceError, cache_folder
from conceptserve_runtime._inputs import input_kind

_log = logging.getLogger(__name__)
_FOR_EVERY_CONTEXT = 1  # CU_MEMHOSTREGISTER_PORTABLE


class Tuning(StrEnum):
    """A faster way to run on a GPU. Of those that are asked for, the first that works is taken."""

    TENSORRT = "TensorRT"
    CUDA_GRAPHS = "CUDA graphs"


@dataclass(frozen=True)
class GpuOptions:
    """How the encoder uses a GPU, if it runs on one."""

    #: Which GPU, counted from 0 among those that CUDA_VISIBLE_DEVICES leaves.
    index: int = 0
    #: For one model's weights and working memory. CUDA's own context comes on top.
    memory_limit_mb: int | None = None
    #: The largest batch that is warmed up. A larger one runs in parts.
    max_batch_size: int = 32
    tunings: frozenset[Tuning] = frozenset()
    #: Where TensorRT's engines are kept. By default, in the user's cache.
    tensorrt_cache: Path | None = None
    #: Lets float32 be multiplied with a 10-bit mantissa, which is faster.
    tf32: bool = True

    def for_cuda(self, tuning: Tuning | None = None) -> dict[str, str]:
        """Returns the CUDA provider's options."""
        options = {
            "device_id": str(self.index),
            # The shapes are few and known, so doubling the arena would only waste memory.
            "arena_extend_strategy": "kSameAsRequested",
            "use_tf32": str(int(self.tf32)),
            "enable_cuda_graph": str(int(tuning is Tuning.CUDA_GRAPHS)),
        }
        if self.memory_limit_mb is not None:
            options["gpu_mem_limit"] = str(self.memory_limit_mb << 20)
            # Otherwise cuDNN's search for kernels takes as much as it can get.
            options["cudnn_conv_use_max_workspace"] = "0"
        return options

    def for_tensorrt(self, graph: bytes, manifest: Manifest, card: str) -> dict[str, str]:
        """Returns the TensorRT provider's options, and makes the folder for its engines."""
        kind = input_kind(manifest)

        def shapes(batch: int) -> str:
            return f"{kind.name}:{'x'.join(map(str, (batch, *kind.shape)))}"

        # The provider knows an engine by the graph's names, which all our encoders share.
        identity = hashlib.sha256(graph)
        identity.update(repr((ort.__version__, card, self.max_batch_size)).encode())
        folder = (self.tensorrt_cache or cache_folder() / "tensorrt") / identity.hexdigest()[:32]
        # Apart for each GPU, since their workers build at the same time.
        folder /= f"gpu-{self.index}"
        folder.mkdir(parents=True, exist_ok=True)
        options = {
            "device_id": str(self.index),
            "trt_fp16_enable": str(manifest.precision == "fp16"),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(folder),
            # With these, the engine is built once, at load, for every batch size.
            "trt_profile_min_shapes": shapes(1),
            "trt_profile_opt_shapes": shapes(self.max_batch_size),
            "trt_profile_max_shapes": shapes(self.max_batch_size),
        }
        if self.memory_limit_mb is not None:
            options["trt_max_workspace_size"] = str(self.memory_limit_mb << 20)
        return options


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
