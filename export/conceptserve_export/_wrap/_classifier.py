"""Splits an existing classifier's ONNX graph at its last linear layer, and runs its trunk."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from conceptserve_export._graphs import BATCH_AXIS, FEATURES, OPSET, strip_notes, to_onnx
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import Floats, InvalidInputError, NotFoundError, usable_cpus
from conceptserve_runtime._inputs import input_kind
from conceptserve_runtime._onnx import cpu_session
from conceptserve_train._runs import blank_inputs

# What may follow the last linear layer, since none of these changes the label.
_AFTER_LOGITS = ("Softmax", "LogSoftmax", "Sigmoid", "Identity")


@dataclass(frozen=True)
class Classifier:
    """A classifier in two parts: logits = trunk(x) @ weight.T + bias."""

    trunk: onnx.ModelProto
    weight: Floats
    bias: Floats

    @property
    def input_shape(self) -> list[int]:
        """The shape of one input, with 0 where any size will do."""
        return [dim.dim_value for dim in self.trunk.graph.input[0].type.tensor_type.shape.dim[1:]]

    @property
    def is_channels_last(self) -> bool:
        """Whether it takes images as [H, W, 3], as Keras has them."""
        shape = self.input_shape
        return len(shape) == 3 and shape[2] == 3 != shape[0]


def read_onnx(path: Path) -> onnx.ModelProto:
    """Reads and checks a user's ONNX file."""
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}.", reason="FILE_NOT_FOUND")
    try:
        model = onnx.load(path, format="protobuf")
        onnx.checker.check_model(model)
    except Exception as error:  # protobuf's and onnx's errors share no base class.
        raise not_wrappable(
            f"{path} is not an ONNX model. For PyTorch weights, give --backbone"
        ) from error
    return model


def split_classifier(model: onnx.ModelProto) -> Classifier:
    """Splits a graph at its last linear layer. One logit becomes two, the first of them zero."""
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset != OPSET:
        try:
            model = onnx.version_converter.convert_version(model, OPSET)
        except RuntimeError as error:
            raise not_wrappable(f"its opset {opset} cannot be converted to {OPSET}") from error
    graph = onnx.compose.add_prefix_graph(model.graph, "classifier/")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
        raise not_wrappable("it must have exactly one input, of float32")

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


def not_wrappable(cause: str) -> InvalidInputError:
    """Makes the error for a classifier that cannot be wrapped."""
    return InvalidInputError(f"The classifier cannot be wrapped: {cause}.", reason="NOT_WRAPPABLE")


def _last_layer(
    graph: onnx.GraphProto, constants: dict[str, onnx.TensorProto]
) -> tuple[str, Floats, Floats]:
    """Finds the last linear layer: the name of its input, its weight [L, width] and its bias."""
    makers = {name: node for node in graph.node for name in node.output}
    node, added = makers.get(graph.output[0].name), np.zeros(1, np.float32)
    while node and node.op_type in _AFTER_LOGITS:
        node = makers.get(node.input[0])
    if node and node.op_type == "Add" and len(fixed := constants.keys() & node.input) == 1:
        added = numpy_helper.to_array(constants[fixed.pop()])
        node = makers.get(next(name for name in node.input if name not in constants))

    if not node or node.op_type not in ("Gemm", "MatMul") or {*node.input[1:]} - constants.keys():
        raise not_wrappable(
            f"it must end in a linear layer, and it ends in {node and node.op_type}"
        )
    settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    weight, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
    weight = settings.get("alpha", 1) * (weight if settings.get("transB") else weight.T)
    total = added + (settings.get("beta", 1) * bias[0] if bias else 0)
    return node.input[0], weight, np.zeros(len(weight), np.float32) + total.reshape(-1)


class OnnxBackbone(nn.Module):
    """A classifier's trunk behind its input scaling, run by ONNX Runtime as a torch module."""

    def __init__(
        self,
        classifier: Classifier,
        manifest: Manifest,
        mean: Sequence[float],
        std: Sequence[float],
    ) -> None:
        super().__init__()
        self._input, example = input_kind(manifest).name, blank_inputs(manifest)
        scale = _Scale(mean, std, example.shape[-1], classifier.is_channels_last)
        front = to_onnx(scale, {self._input: example}, ["scaled"])
        trunk = classifier.trunk
        trunk.ir_version = front.ir_version
        self.graph = onnx.compose.merge_models(
            front, trunk, [("scaled", trunk.graph.input[0].name)]
        )
        strip_notes(self.graph)
        try:
            self._session = cpu_session(self.graph.SerializeToString(), usable_cpus())
            rows = len(self(example))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise not_wrappable(
                f"it fails on a batch of the shape {list(example.shape)}: {error}"
            ) from error
        if rows != len(example):
            raise not_wrappable("its graph fixes the batch size. Export it with a dynamic batch")

    def forward(self, inputs: Tensor) -> Tensor:
        """Returns the features of raw inputs."""
        return torch.tensor(self._session.run(None, {self._input: inputs.numpy()})[0])


class _Scale(nn.Module):
    """Normalises raw inputs, and lays them out as the classifier expects."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], channels: int, channels_last: bool
    ) -> None:
        super().__init__()
        if {len(mean), len(std)} - {1, channels} or not all(value > 0 for value in std):
            raise not_wrappable(
                f"--mean and --std take 1 or {channels} numbers, and --std positive ones"
            )
        self.mean, self.std = (torch.tensor(x, dtype=torch.float32) for x in (mean, std))
        self.channels_last = channels_last

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return (x - self.mean) / self.std
        scaled = (x.float() - 255 * self.mean) / (255 * self.std)
        return scaled if self.channels_last else scaled.permute(0, 3, 1, 2)
