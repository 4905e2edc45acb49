"""Lowers a backbone graph to fp16 or int8. Its input and output keep their types."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from conceptserve_runtime._bundle import Precision
from conceptserve_runtime._common import Inputs, PreconditionError
from conceptserve_runtime._inputs import GraphInput, InputKind, SignalInput, TextInput
from conceptserve_runtime._onnx import Device
from ._convolutions import round_convolutions, widen_stem
from ._sensitive import with_sensitive_layers_in_float

_BATCHES_FOR_MEANS = 8
_WEIGHTED = ("Conv", "Gemm", "MatMul")
# With these too, a residual network stays in integers from its first layer to its last.
_BETWEEN_WEIGHTED = ("Add", "Relu", "Clip", "MaxPool", "Concat")
# The inputs whose backbones are not lowered, and why.
_FP32_ONLY = {
    TextInput.name: "its encoder's activations have outliers that fixed scales do not hold",
    SignalInput.name: "its features compare small differences with thresholds",
    GraphInput.name: "its array holds the nodes' numbers, which must stay exact",
}


def lower_precisions(kind: InputKind, device: Device) -> list[Precision]:
    """The precisions below fp32 in which this kind of input can be served on that device."""
    if kind.name in _FP32_ONLY:
        return []
    return ["fp16"] if device == "cuda" else ["int8"]


def require_precision(kind: InputKind, precision: str) -> None:
    """Refuses a precision that this kind of input cannot be served in."""
    if precision != "fp32" and kind.name in _FP32_ONLY:
        raise PreconditionError(
            f"A model of {kind.noun} cannot be exported in {precision}: {_FP32_ONLY[kind.name]}. "
            "Export it in fp32.",
            reason="PRECISION_UNSUPPORTED",
        )


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Converts to fp16, except the scaling of raw features, which can exceed its range."""
    graph = model.graph
    raw = graph.input[0].name
    scaled = next(node.output[0] for node in graph.node if node.op_type == "Div")
    if scaled == graph.output[0].name:  # A family that reads the columns has no layers here.
        return model
    parts = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    scaling = parts.extract_model([raw], [scaled])
    for node in parts.graph.node:
        if node.op_type == "Shape" and node.input[0] == raw:
            node.input[0] = scaled  # The same shape, and inside the part that is converted.
    layers = convert_float_to_float16(
        parts.extract_model([scaled], [graph.output[0].name]), keep_io_types=True
    )
    OnnxModel.graph_topological_sort(layers.graph, is_deterministic=True)
    del scaling.graph.value_info[:], layers.graph.value_info[:]
    # Equal constants are stored once, so the two parts may share one.
    scaling = onnx.compose.add_prefix(scaling, "scaling/", rename_inputs=False)
    return onnx.compose.merge_models(scaling, layers, [(f"scaling/{scaled}", scaled)])


def to_int8(model: onnx.ModelProto, batches: Sequence[Inputs]) -> onnx.ModelProto:
    """Quantises statically, with activation ranges measured on `batches`."""
    quantise = partial(_quantised, model, batches)
    return with_sensitive_layers_in_float(model, quantise, batches[:_BATCHES_FOR_MEANS])


def _quantised(model: onnx.ModelProto, batches: Sequence[Inputs], in_float: int) -> onnx.ModelProto:
    """Quantises all but the first `in_float` nodes."""
    first = [node.name for node in model.graph.node[:in_float]]
    has_convolutions = any(node.op_type == "Conv" for node in model.graph.node)
    with tempfile.TemporaryDirectory() as folder, _quiet_root_logger():
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(round_convolutions(model, batches[:_BATCHES_FOR_MEANS], in_float), source)
        quantization.quantize_static(
            source,
            target,
            _Calibration(model.graph.input[0].name, batches),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=[*_WEIGHTED, *(_BETWEEN_WEIGHTED if has_convolutions else ())],
            nodes_to_exclude=[*_input_scaling(model.graph), *first],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            # 7-bit weights cannot saturate on a CPU without VNNI, so all CPUs agree closely.
            reduce_range=True,
            # The mean of the batches' extremes: one bright speck must not coarsen every image.
            extra_options={"CalibMovingAverage": has_convolutions},
        )
        quantised = onnx.load(target)
    del quantised.metadata_props[:]
    widen_stem(quantised)
    return quantised


def _input_scaling(graph: onnx.GraphProto) -> list[str]:
    """The nodes between the raw input and the first layer with weights."""
    raw, names = {graph.input[0].name}, []
    for node in graph.node:
        if node.op_type not in (*_WEIGHTED, "Shape") and node.input and node.input[0] in raw:
            raw.update(node.output)
            names.append(node.name)
    return names


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Feeds the calibration batches to ONNX Runtime's quantiser."""

    def __init__(self, input_name: str, batches: Iterable[Inputs]) -> None:
        self._feeds = ({input_name: batch} for batch in batches)

    def get_next(self) -> dict[str, Inputs] | None:
        return next(self._feeds, None)


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """Silences the quantiser, which advises through the root logger, and configures it."""
    root, silence = logging.getLogger(), logging.NullHandler()
    with ExitStack() as stack:
        stack.callback(root.setLevel, root.level)
        stack.callback(root.removeHandler, silence)
        root.addHandler(silence)
        root.setLevel(logging.ERROR)
        yield
