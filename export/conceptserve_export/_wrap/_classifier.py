"""Splits an existing classifier's ONNX graph at its last linear layer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from conceptserve_export._graphs import FEATURES
from conceptserve_export._onnx import BATCH_AXIS, OPSET
from conceptserve_runtime._common import Floats, InvalidInputError, NotFoundError

# What may follow the last linear layer, since none of these changes the label.
_AFTER_LOGITS = ("Softmax", "LogSoftmax", "Sigmoid", "Identity")


@dataclass(frozen=True)
class Classifier:
    """logits = trunk(x) @ weight.T + bias."""

    trunk: onnx.ModelProto
    weight: Floats
    bias: Floats

    @property
    def input_shape(self) -> list[int]:
        """Without the batch; 0 where any size will do."""
        return [dim.dim_value for dim in self.trunk.graph.input[0].type.tensor_type.shape.dim[1:]]


def read_onnx(path: Path) -> onnx.ModelProto:
    """A user's ONNX file."""
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}.", reason="FILE_NOT_FOUND")
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf's and onnx's errors share no base class.
        raise refusal(
            f"{path} is not an ONNX model. For PyTorch weights, give --backbone"
        ) from error
    return model


def split_classifier(model: onnx.ModelProto) -> Classifier:
    """One logit becomes two, the first of them zero."""
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset != OPSET:
        try:
            model = onnx.version_converter.convert_version(model, OPSET)
        except RuntimeError as error:
            raise refusal(f"its opset {opset} cannot be converted to {OPSET}") from error
    graph = onnx.compose.add_prefix_graph(model.graph, "classifier/")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        raise refusal("it must have exactly one input, of float32")

    features, weight, bias = _last_layer(graph, constants)
    if len(weight) == 1:
        weight, bias = np.concatenate([0 * weight, weight]), np.concatenate([0 * bias, bias])
    inputs[0].type.tensor_type.shape.dim[0].dim_param = BATCH_AXIS
    graph.node.append(helper.make_node("Identity", [features], [FEATURES]))
    del graph.value_info[:]
    shape = [BATCH_AXIS, weight.shape[1]]
    graph.value_info.append(helper.make_tensor_value_info(FEATURES, onnx.TensorProto.FLOAT, shape))
    whole = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    trunk = onnx.utils.Extractor(whole).extract_model([inputs[0].name], [FEATURES])
    return Classifier(trunk, weight, bias)


def refusal(cause: str) -> InvalidInputError:
    """The error for a classifier that cannot be wrapped."""
    return InvalidInputError(f"The classifier cannot be wrapped: {cause}.", reason="NOT_WRAPPABLE")


def _last_layer(
    graph: onnx.GraphProto, constants: dict[str, onnx.TensorProto]
) -> tuple[str, Floats, Floats]:
    """The name of its input, its weight [L, width] and its bias [L]."""
    makers = {name: node for node in graph.node for name in node.output}
    node, added = makers.get(graph.output[0].name), np.zeros(1, np.float32)
    while node and node.op_type in _AFTER_LOGITS:
        node = makers.get(node.input[0])
    if node and node.op_type == "Add" and len(fixed := constants.keys() & node.input) == 1:
        added = numpy_helper.to_array(constants[fixed.pop()])
        node = makers.get(next(name for name in node.input if name not in constants))

    is_linear = (
        node and node.op_type in ("Gemm", "MatMul") and constants.keys() >= {*node.input[1:]}
    )
    if not node or not is_linear:
        raise refusal(f"it must end in a linear layer, and it ends in {node and node.op_type}")
    settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    weight, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
    weight = settings.get("alpha", 1) * (weight if settings.get("transB") else weight.T)
    total = added + (settings.get("beta", 1) * bias[0] if bias else 0)
    return node.input[0], weight, np.zeros(len(weight), np.float32) + total.reshape(-1)
