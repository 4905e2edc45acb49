"""Finds how many of a light backbone's first layers have to stay in float.

A depthwise convolution scales each channel alone, so the channels' ranges drift apart, and one
int8 scale cannot hold them all. That is worst in the first layers, which have few channels.
"""

import logging
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from conceptserve_runtime._common import Floats, Inputs, usable_cpus
from conceptserve_runtime._onnx import cpu_session

_log = logging.getLogger(__name__)
# Of the features' spread. Up to this, students lost no accuracy on validation data.
_MOST_ERROR = 0.2


def with_sensitive_layers_in_float(
    model: onnx.ModelProto, quantise: Callable[[int], onnx.ModelProto], batches: Sequence[Inputs]
) -> onnx.ModelProto:
    """Leaves twice as many layers in float each time, until the features on `batches` are close.

    `quantise` is told how many of the first nodes to leave. If no try is close, the best is taken.
    """
    graph = model.graph
    convolutions = [at for at, node in enumerate(graph.node) if node.op_type == "Conv"]
    if not any(_is_depthwise(graph.node[at], graph) for at in convolutions):
        return quantise(0)
    exact = _features(model, batches)
    allowed = _MOST_ERROR * np.linalg.norm(exact - exact.mean(axis=0))
    best = None
    for layers in (0, *(2**power for power in range(1, (len(convolutions) - 1).bit_length()))):
        candidate = quantise(convolutions[layers] if layers else 0)
        error = np.linalg.norm(_features(candidate, batches) - exact)
        if best is None or error < best[0]:
            best = error, layers, candidate
        if error <= allowed:
            break
    assert best is not None
    if best[1]:
        _log.info("The first %d of %d convolutions stay in float.", best[1], len(convolutions))
    return best[2]


def _is_depthwise(conv: onnx.NodeProto, graph: onnx.GraphProto) -> bool:
    has_groups = any(each.name == "group" and each.i > 1 for each in conv.attribute)
    return has_groups and any(w.name == conv.input[1] and w.dims[1] == 1 for w in graph.initializer)


def _features(model: onnx.ModelProto, batches: Sequence[Inputs]) -> Floats:
    session, name = cpu_session(model.SerializeToString(), usable_cpus()), model.graph.input[0].name
    return np.concatenate([session.run(None, {name: batch})[0] for batch in batches])
