"""Opens ONNX Runtime sessions on the device that was asked for, and on no other."""

import contextlib
import ctypes
import io
import os
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import onnxruntime as ort

from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import DeviceError
from ._gpu import Gpu, GpuOptions, Tuning

Device = Literal["auto", "cpu", "cuda"]
Session = Any  # onnxruntime ships no types

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
_TENSORRT_LIBRARIES = ("libnvinfer.so.10", "libnvonnxparser.so.10")
_FATAL_ONLY = 4

ort.disable_telemetry_events()


def cpu_session(graph: bytes, threads: int) -> Session:
    """Opens a session that uses `threads` cores, and none while it is idle."""
    return _session(graph, threads, [_CPU])


def cuda_session(
    graph: bytes, threads: int, gpu: GpuOptions, tuning: Tuning | None = None
) -> Session:
    """Opens a session on the GPU. Raises where ONNX Runtime would fall back to the CPU."""
    require_cuda(gpu)
    return _gpu_session(graph, threads, {_CUDA: gpu.for_cuda(tuning)})


def tensorrt_session(graph: bytes, threads: int, gpu: GpuOptions, manifest: Manifest) -> Session:
    """Opens an encoder on TensorRT, which leaves what it cannot run to the CUDA provider."""
    card = require_cuda(gpu).name
    try:
        _load_tensorrt()
        options = gpu.for_tensorrt(graph, manifest, card)
    except OSError as error:
        raise DeviceError(
            f"TensorRT 10 and a folder for its engines are needed: {error}"
        ) from error
    return _gpu_session(graph, threads, {_TENSORRT: options, _CUDA: gpu.for_cuda()})


def native(session: Session) -> Any:
    """Returns the session without Python's wrapper, whose checks the native code makes again."""
    return getattr(session, "_sess", None) or session


def require_cuda(gpu: GpuOptions) -> Gpu:
    """Raises unless there are both a CUDA provider and that GPU."""
    if _CUDA not in ort.get_available_providers():
        raise DeviceError("CUDA cannot be used: this build of ONNX Runtime has no CUDA provider.")
    return Gpu(gpu.index)


def _load_tensorrt() -> None:
    # pip puts the libraries where the loader does not look; importing their package loads them.
    if find_spec("tensorrt_libs"):
        import_module("tensorrt_libs")
    for library in _TENSORRT_LIBRARIES:
        ctypes.CDLL(library)


def _gpu_session(graph: bytes, threads: int, providers: dict[str, dict[str, str]]) -> Session:
    # ONNX Runtime prints what it could not load, and does not raise.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()
        try:
            session = _session(graph, threads, [*providers.items(), _CPU])
        except Exception as error:
            raise DeviceError(f"CUDA cannot be used: {error}") from error
    if absent := [name for name in providers if name not in session.get_providers()]:
        cause = next(iter(printed.getvalue().splitlines()), f"{absent[-1]} did not load")
        raise DeviceError(
            f"CUDA cannot be used: {cause}. It needs the libraries of the `gpu` extra, and "
            "NVIDIA's driver 580 or newer."
        )
    return session


def _session(graph: bytes, threads: int, providers: list[Any]) -> Session:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Failures reach us as exceptions; ONNX Runtime's own log would only repeat them.
    options.log_severity_level = _FATAL_ONLY
    with _as_source(graph) as source:
        session = ort.InferenceSession(source, options, providers=providers, enable_fallback=0)
    session.disable_fallback()
    return session


@contextlib.contextmanager
def _as_source(graph: bytes) -> Iterator[bytes | str]:
    """Puts the graph in a file in memory: a session would keep bytes as a second copy."""
    if not hasattr(os, "memfd_create"):
        yield graph
        return
    with os.fdopen(os.memfd_create("graph"), "wb") as file:
        file.write(graph)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
