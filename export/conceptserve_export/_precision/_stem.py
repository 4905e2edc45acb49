"""Lays out a ResNet's first int8 convolution so that ONNX Runtime's quick kernel takes it.

That kernel needs a multiple of four channels, and a picture has three. So four neighbouring pixels
become one position of twelve channels, and it gives two output pixels at once. With channels last,
both are the same bytes under another shape, and the integer results are exactly the same.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conceptserve_export._onnx import replace_values

_STEM = {"strides": [2, 2], "pads": [3, 3, 3, 3], "dilations": [1, 1], "group": 1}
_DEFAULTS = {"dilations": [1, 1], "group": 1}
_CHANNELS, _KERNEL = 3, 7
_PIXELS_IN, _PIXELS_OUT = 4, 2


def widen_stem(model: onnx.ModelProto) -> None:
    """In place, on a quantised graph. One that starts in any other way is left as it is."""
    graph = model.graph
    conv = next((node for node in graph.node if node.op_type == "Conv"), None)
    if conv is None or not _is_stem(model, conv):
        return
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    picture, *parameters = (_maker(graph, name) for name in conv.input)
    (result,) = _readers(graph, conv.output[0])
    weight, *per_filter = (tensors[name] for node in parameters for name in node.input)
    filters = weight.dims[0]

    replace_values(weight, _widened(numpy_helper.to_array(weight)))
    for tensor in per_filter:
        if tensor.dims == [filters]:
            replace_values(tensor, np.tile(numpy_helper.to_array(tensor), _PIXELS_OUT))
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
    makers = [node for node in graph.node if set(node.output) & set(conv.input)]
    if (
        not _STEM.items() <= given.items()
        or [node.op_type for node in makers] != ["DequantizeLinear"] * len(conv.input)
        or [node.op_type for node in _readers(graph, conv.output[0])] != ["QuantizeLinear"]
    ):
        return False
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    stored = [name for each in conv.input[1:] for name in _maker(graph, each).input]
    return (
        shapes.keys() >= set(stored)
        and shapes[stored[0]][1:] == [_CHANNELS, _KERNEL, _KERNEL]
        and all(len(_readers(graph, name)) == 1 for name in (*conv.input, *stored))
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


def _maker(graph: onnx.GraphProto, name: str) -> onnx.NodeProto:
    return next(node for node in graph.node if name in node.output)


def _readers(graph: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    return [node for node in graph.node if name in node.input]
