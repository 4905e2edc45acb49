"""Rewrites convolutions for int8: rounds their weights, and widens a ResNet's first one."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conceptserve_runtime._common import Floats, Inputs, usable_cpus
from conceptserve_runtime._onnx import cpu_session

# The quantiser's symmetric 7-bit grid. It leaves weights that are already on it as they are.
_LEVELS = 64
_STEM = {"strides": [2, 2], "pads": [3, 3, 3, 3], "dilations": [1, 1], "group": 1}
_DEFAULTS = {"dilations": [1, 1], "group": 1}
_CHANNELS, _KERNEL = 3, 7
_PIXELS_IN, _PIXELS_OUT = 4, 2


def round_convolutions(
    model: onnx.ModelProto, batches: Sequence[Inputs], skipped: int = 0
) -> onnx.ModelProto:
    """Returns a copy with weights on the int8 grid, and biases that undo the mean error left.

    Neighbouring activations are alike, so what counts is the sum of a kernel's errors. Plain
    rounding lets it grow, which a backbone that was not fine-tuned tolerates badly. The first
    `skipped` nodes stay as they are.
    """
    rounded = deepcopy(model)
    tensors = {tensor.name: tensor for tensor in rounded.graph.initializer}
    uses = [name for node in rounded.graph.node for name in node.input]
    convolutions = [
        node
        for node in rounded.graph.node[skipped:]
        if node.op_type == "Conv"
        and all(n in tensors and uses.count(n) == 1 for n in node.input[1:])
    ]
    means = _channel_means(model, {node.input[0] for node in convolutions}, batches)
    for node in convolutions:
        weight, *bias = (tensors[name] for name in node.input[1:])
        exact = numpy_helper.to_array(weight)
        on_grid = round_kernels(exact)
        _replace_values(weight, on_grid)
        if bias:
            # [out, in a group]
            errors = (on_grid - exact).reshape(*exact.shape[:2], -1).sum(axis=2)
            inputs = means[node.input[0]].reshape(-1, exact.shape[1])  # [groups, in a group]
            drift = (errors * inputs.repeat(len(errors) // len(inputs), axis=0)).sum(axis=1)
            _replace_values(bias[0], numpy_helper.to_array(bias[0]) - drift)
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
    probe, ordered = deepcopy(model), sorted(names)
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, ordered))
    session, means = cpu_session(probe.SerializeToString(), usable_cpus()), []
    for batch in batches:
        outputs = session.run(ordered, {model.graph.input[0].name: batch})
        means.append([x.reshape(*x.shape[:2], -1).mean(axis=(0, 2)) for x in outputs])
    return {name: np.mean(parts, axis=0) for name, *parts in zip(ordered, *means, strict=True)}


def widen_stem(model: onnx.ModelProto) -> None:
    """Lays out a quantised ResNet's first convolution, in place, for ONNX Runtime's quick kernel.

    That kernel needs a multiple of four channels, and a picture has three. So four neighbouring
    pixels become one position of twelve channels, which gives two output pixels at once. With
    channels last these are the same bytes, and the same results. Other graphs are left alone.
    """
    graph = model.graph
    conv = next((node for node in graph.node if node.op_type == "Conv"), None)
    if conv is None or not _is_stem(model, conv):
        return
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    picture, *parameters = (_producer(graph, name) for name in conv.input)
    (result,) = _consumers(graph, conv.output[0])
    weight, *per_filter = (tensors[name] for node in parameters for name in node.input)
    filters = weight.dims[0]

    _replace_values(weight, _widened(numpy_helper.to_array(weight)))
    for tensor in per_filter:
        if tensor.dims == [filters]:
            _replace_values(tensor, np.tile(numpy_helper.to_array(tensor), _PIXELS_OUT))
    del conv.attribute[:]
    conv.attribute.append(helper.make_attribute("strides", [2, 1]))
    conv.attribute.append(helper.make_attribute("pads", [3, 1, 3, 1]))

    narrow_in, picture.input[0] = picture.input[0], "stem/wide_in"
    narrow_out, result.output[0] = result.output[0], "stem/wide_out"
    _regroup(graph, narrow_in, picture.input[0], _PIXELS_IN * _CHANNELS)
    _regroup(graph, result.output[0], narrow_out, filters)
    del graph.value_info[:]  # Some of its shapes no longer hold.


def _is_stem(model: onnx.ModelProto, conv: onnx.NodeProto) -> bool:
    graph = model.graph
    given = _DEFAULTS | {each.name: helper.get_attribute_value(each) for each in conv.attribute}
    producers = [node for node in graph.node if set(node.output) & set(conv.input)]
    if (
        not _STEM.items() <= given.items()
        or [node.op_type for node in producers] != ["DequantizeLinear"] * len(conv.input)
        or [node.op_type for node in _consumers(graph, conv.output[0])] != ["QuantizeLinear"]
    ):
        return False
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    stored = [name for each in conv.input[1:] for name in _producer(graph, each).input]
    return (
        shapes.keys() >= set(stored)
        and shapes[stored[0]][1:] == [_CHANNELS, _KERNEL, _KERNEL]
        and all(len(_consumers(graph, name)) == 1 for name in (*conv.input, *stored))
        and _has_whole_positions(model, conv.input[0])
    )


def _has_whole_positions(model: onnx.ModelProto, picture: str) -> bool:
    for value in onnx.shape_inference.infer_shapes(model).graph.value_info:
        if value.name == picture and len(dims := value.type.tensor_type.shape.dim) == 4:
            return bool(dims[3].dim_value and dims[3].dim_value % _PIXELS_IN == 0)
    return False


def _widened(weight: np.ndarray) -> np.ndarray:
    """[M, 3, 7, 7] to [2 * M, 12, 7, 3]. Three positions hold the pixels of both outputs."""
    within = [np.pad(weight, [(0, 0)] * 3 + [(1 + 2 * n, 4 - 2 * n)]) for n in range(_PIXELS_OUT)]
    by_position = np.concatenate(within).reshape(-1, _CHANNELS, _KERNEL, 3, _PIXELS_IN)
    return by_position.transpose(0, 4, 1, 2, 3).reshape(-1, _PIXELS_IN * _CHANNELS, _KERNEL, 3)


def _regroup(graph: onnx.GraphProto, source: str, target: str, channels: int) -> None:
    """Reads each row with so many channels. The transposes cancel against ONNX Runtime's own."""
    shape, last, regrouped = (f"stem/{target}/{name}" for name in ("shape", "last", "regrouped"))
    sizes = np.array([0, 0, -1, channels], np.int64)
    graph.initializer.append(numpy_helper.from_array(sizes, shape))
    nodes = [
        helper.make_node("Transpose", [source], [last], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", [last, shape], [regrouped]),
        helper.make_node("Transpose", [regrouped], [target], perm=[0, 3, 1, 2]),
    ]
    after = next((n for n, node in enumerate(graph.node) if source in node.output), -1)
    for position, node in enumerate(nodes, after + 1):
        graph.node.insert(position, node)


def _producer(graph: onnx.GraphProto, name: str) -> onnx.NodeProto:
    return next(node for node in graph.node if name in node.output)


def _consumers(graph: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    return [node for node in graph.node if name in node.input]


def _replace_values(tensor: onnx.TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
