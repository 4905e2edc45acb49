"""Opens ONNX Runtime sessions on the device that was asked for, and on no other."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import onnxruntime as ort

from conceptserve_runtime._cuda_driver import Gpu
from conceptserve_runtime._errors import DeviceError

Device = Literal["auto", "cpu", "cuda"]
Session = Any  # onnxruntime ships no types

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4

ort.disable_telemetry_events()


@dataclass(frozen=True)
class GpuOptions:
    """How the encoder uses a GPU, if it runs on one."""

    #: Which GPU, counted from 0 among those that CUDA_VISIBLE_DEVICES leaves.
    index: int = 0
    #: For one model's weights and working memory. CUDA's own context comes on top.
    memory_limit_mb: int | None = None
    #: The largest batch that is warmed up. A larger one runs in parts.
    max_batch_size: int = 32

    def for_provider(self) -> dict[str, str]:
        """As the CUDA provider takes them."""
        options = {
            "device_id": str(self.index),
            # The shapes are few and known, so doubling the arena would only waste memory.
            "arena_extend_strategy": "kSameAsRequested",
        }
        if self.memory_limit_mb is not None:
            options["gpu_mem_limit"] = str(self.memory_limit_mb << 20)
            # Otherwise cuDNN's search for kernels takes as much as it can get.
            options["cudnn_conv_use_max_workspace"] = "0"
        return options


def cpu_session(graph: bytes, threads: int) -> Session:
    """A session that uses `threads` cores, and none while idle."""
    return _session(graph, threads, [_CPU])


def cuda_session(graph: bytes, threads: int, gpu: GpuOptions | None = None) -> Session:
    """A session on the GPU. ONNX Runtime would fall back to the CPU silently; this raises."""
    if _CUDA not in ort.get_available_providers():
        raise DeviceError("CUDA cannot be used: this build of ONNX Runtime has no CUDA provider.")
    gpu = gpu or GpuOptions()
    Gpu(gpu.index)
    # ONNX Runtime prints what it could not load, and does not raise.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
        try:
            session = _session(graph, threads, [(_CUDA, gpu.for_provider()), _CPU])
        except Exception as error:
            raise DeviceError(f"CUDA cannot be used: {error}") from error
    if _CUDA not in session.get_providers():
        cause = next(iter(printed.getvalue().splitlines()), "its libraries did not load")
        raise DeviceError(f"CUDA cannot be used: {cause}. The `gpu` extra installs them.")
    return session


def unchecked_run(session: Session) -> Callable[..., list[Any]]:
    """`session.run` without the checks in Python, which the native code makes again."""
    run: Callable[..., list[Any]] = (getattr(session, "_sess", None) or session).run
    return run


def _session(graph: bytes, threads: int, providers: list[Any]) -> Session:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Failures reach us as exceptions; ONNX Runtime's own log would only repeat them.
    options.log_severity_level = _FATAL_ONLY
    session = ort.InferenceSession(graph, options, providers=providers, enable_fallback=0)
    session.disable_fallback()
    # Kept only to rebuild the session on a fallback: a second copy of the weights.
    session._model_bytes = None
    return session
