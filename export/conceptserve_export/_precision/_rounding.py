"""Rounds convolutions' weights to the int8 grid so that the errors cancel.

Neighbouring activations are alike, so what counts is the sum of a kernel's errors. Plain rounding
lets it grow, which a backbone that was not fine-tuned tolerates badly.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conceptserve_export._onnx import replace_values
from conceptserve_runtime._common import Floats, Inputs, usable_cpus
from conceptserve_runtime._onnx import cpu_session

# The quantiser's symmetric 7-bit grid. It leaves weights that are already on it as they are.
_LEVELS = 64


def round_convolutions(model: onnx.ModelProto, batches: Sequence[Inputs]) -> onnx.ModelProto:
    """A copy with its weights on the grid, and each bias moved to undo the mean error left."""
    rounded = onnx.ModelProto()
    rounded.CopyFrom(model)
    tensors = {tensor.name: tensor for tensor in rounded.graph.initializer}
    uses = [name for node in rounded.graph.node for name in node.input]
    convolutions = [
        node
        for node in rounded.graph.node
        if node.op_type == "Conv"
        and all(n in tensors and uses.count(n) == 1 for n in node.input[1:])
    ]
    means = _channel_means(model, {node.input[0] for node in convolutions}, batches)
    for node in convolutions:
        weight, *bias = (tensors[name] for name in node.input[1:])
        exact = numpy_helper.to_array(weight)
        on_grid = round_kernels(exact)
        replace_values(weight, on_grid)
        if bias:
            errors = (
                (on_grid - exact).reshape(*exact.shape[:2], -1).sum(axis=2)
            )  # [out, in a group]
            inputs = means[node.input[0]].reshape(-1, exact.shape[1])  # [groups, in a group]
            drift = (errors * inputs.repeat(len(errors) // len(inputs), axis=0)).sum(axis=1)
            moved = numpy_helper.to_array(bias[0]) - drift
            replace_values(bias[0], moved)
    return rounded


def round_kernels(weight: Floats) -> Floats:
    """Rounds to nearest, then the other way where cheapest, until a kernel's errors cancel."""
    kernels = weight.reshape(*weight.shape[:2], -1)
    step = np.abs(kernels).max(axis=(1, 2), keepdims=True).clip(1e-30) / _LEVELS
    levels = (kernels / step).round()
    errors = levels - kernels / step
    excess = errors.sum(axis=2, keepdims=True).round()
    ranks = (-errors * np.sign(excess)).argsort(axis=2).argsort(axis=2)
    levels -= np.sign(excess) * (ranks < np.abs(excess))
    on_grid: Floats = (levels * step).reshape(weight.shape).astype(np.float32)
    return on_grid


def _channel_means(
    model: onnx.ModelProto, names: set[str], batches: Sequence[Inputs]
) -> dict[str, Floats]:
    if not names:
        return {}
    probe, ordered = onnx.ModelProto(), sorted(names)
    probe.CopyFrom(model)
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, ordered))
    session, means = cpu_session(probe.SerializeToString(), usable_cpus()), []
    for batch in batches:
        outputs = session.run(ordered, {model.graph.input[0].name: batch})
        means.append([x.reshape(*x.shape[:2], -1).mean(axis=(0, 2)) for x in outputs])
    return {name: np.mean(parts, axis=0) for name, *parts in zip(ordered, *means, strict=True)}
