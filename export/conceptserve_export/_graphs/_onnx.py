"""Turns a torch module into an ONNX graph with a dynamic batch."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from conceptserve_runtime._common import PreconditionError
from conceptserve_train._backbones import first_line

BATCH_AXIS = "N"
#: The name of a backbone's output.
FEATURES = "h"
#: In a backbone that takes a row too, the features of its other input.
MAIN_FEATURES = "main_h"
#: In a backbone that has them, its vectors for each node of a graph or step of a signal.
STATES = "states"
OPSET = 20
_IR_VERSION = 10
_RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")


def to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    varying: Sequence[int] = (),
) -> onnx.ModelProto:
    """Exports a module that takes the inputs in order, batch first, and returns the outputs so.

    The inputs' `varying` axes can have any length, as the batch can.
    """
    for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    axes = {0: torch.export.Dim(BATCH_AXIS), **dict.fromkeys(varying, torch.export.Dim.DYNAMIC)}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                _Positional(module).eval(),
                (tuple(inputs.values()),),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=(tuple(axes for _ in inputs),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise _refusal(f"PyTorch cannot export the model to ONNX: {cause}") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _check(model.graph)
    strip_notes(model)
    return model


def parse_graph(signature: str, body: str, constants: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """Builds a graph from ONNX's own text form."""
    header = f'<ir_version: {_IR_VERSION}, opset_import: ["": {OPSET}]>'
    model = onnx.parser.parse_model(f"{header} main_graph {signature} {{{body}}}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(value, name) for name, value in constants.items()
    )
    strip_notes(model)
    return model


def rename(graph: onnx.GraphProto, new: Mapping[str, str]) -> None:
    """Renames values wherever a node reads or writes them, or a constant holds them."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [new.get(name, name) for name in names]
    for constant in graph.initializer:
        constant.name = new.get(constant.name, constant.name)


def give_default(model: onnx.ModelProto, name: str, default: Tensor) -> None:
    """Makes an input optional: ONNX takes an initializer of the same name as its default."""
    model.graph.initializer.append(onnx.numpy_helper.from_array(default.numpy(), name))


class _Positional(nn.Module):
    """Passes one tuple on as a module's arguments."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.m = module

    def forward(self, inputs: tuple[Tensor, ...]) -> object:
        return self.m(*inputs)


def _check(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        if node.op_type.startswith(_RANDOM_OPERATORS):
            raise _refusal(
                f"The model draws random numbers ({node.op_type}) even in eval mode, "
                "and a served answer must be repeatable."
            )
    for value in graph.input:
        if value.type.tensor_type.shape.dim[0].dim_value:
            raise _refusal("The model's code fixes the batch size, and a server varies it.")


def strip_notes(model: onnx.ModelProto) -> None:
    """Drops stack traces: they name local paths, and would make the model id depend on them."""
    graph = model.graph
    del graph.value_info[:]
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.producer_name, model.producer_version = "conceptserve", ""


def _refusal(message: str) -> PreconditionError:
    return PreconditionError(message, reason="MODEL_NOT_EXPORTABLE")
