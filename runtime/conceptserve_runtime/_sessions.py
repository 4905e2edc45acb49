"""Opens ONNX Runtime sessions on the device that was asked for, and on no other."""

import contextlib
import io
import sys
from typing import Any, Literal

import onnxruntime as ort

from conceptserve_runtime._errors import DeviceError

Device = Literal["auto", "cpu", "cuda"]
Session = Any  # onnxruntime ships no types

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4

ort.disable_telemetry_events()


def cpu_session(graph: bytes, threads: int) -> Session:
    """A session that uses `threads` cores, and none while idle."""
    return _session(graph, threads, [_CPU])


def cuda_session(graph: bytes, threads: int) -> Session:
    """A session on the GPU. ONNX Runtime would fall back to the CPU silently; this raises."""
    if _CUDA not in ort.get_available_providers():
        raise DeviceError("CUDA cannot be used: this build of ONNX Runtime has no CUDA provider.")
    _require_driver()
    # ONNX Runtime prints what it could not load, and does not raise.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
        try:
            session = _session(graph, threads, [_CUDA, _CPU])
        except Exception as error:
            raise DeviceError(f"CUDA cannot be used: {error}") from error
    if _CUDA not in session.get_providers():
        cause = next(iter(printed.getvalue().splitlines()), "its libraries did not load")
        raise DeviceError(f"CUDA cannot be used: {cause}. The `gpu` extra installs them.")
    return session


def _require_driver() -> None:
    import ctypes

    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise DeviceError("CUDA cannot be used: no NVIDIA driver is installed.") from None
    if status := driver.cuInit(0):
        raise DeviceError(
            f"CUDA cannot be used: the NVIDIA driver finds no working GPU (cuInit gave {status})."
        )


def _session(graph: bytes, threads: int, providers: list[str]) -> Session:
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
