"""Runs the GPU path's own code with ONNX Runtime's CPU provider in the GPU's place."""

from contextlib import ExitStack
from unittest.mock import patch

from conceptserve_runtime._onnx import _graphs
from conceptserve_runtime._onnx._bound_encoder import BoundEncoder
from conceptserve_runtime._onnx._gpu import Tuning
from conceptserve_runtime._onnx._sessions import cpu_session


def pretend_gpu(open_session=lambda graph, tuning: cpu_session(graph, 1)):
    """In force at once, and until the stack that it returns is closed."""
    stand_ins = {
        "cuda_session": lambda graph, threads, gpu, tuning: open_session(graph, tuning),
        "tensorrt_session": lambda graph, *_: open_session(graph, Tuning.TENSORRT),
        "BoundEncoder": lambda session, largest, device, *_, **options: BoundEncoder(
            session, largest, "cpu", **options
        ),
    }
    stack = ExitStack()
    stack.enter_context(patch.multiple(_graphs, **stand_ins))
    stack.enter_context(patch.object(_graphs, "Gpu"))
    return stack
