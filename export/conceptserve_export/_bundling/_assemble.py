"""Puts graphs, manifest and self-test together into a bundle."""

import re
from pathlib import Path

import onnx

from conceptserve_export._guard import WithExtremity
from conceptserve_runtime._bundle import ENCODER_FILE, HEAD_FILE, SELFTEST_FILE, Bundle, Manifest
from conceptserve_runtime._common import Inputs
from conceptserve_runtime._inputs import input_kind
from conceptserve_runtime._onnx import HEAD_INPUTS, HEAD_OUTPUTS, Graphs, record_selftest
from conceptserve_train._backbones import TableBackbone
from conceptserve_train._runs import Network

# On each output, by its size. GPUs multiply float32 in TF32; fp16 and int8 round differently from
# one kernel to the next, and a deep network amplifies that. A wrong kernel is off by far more.
_SELFTEST_TOLERANCE = {"fp32": 0.02, "fp16": 0.05, "int8": 0.15}
_SELFTEST_SAMPLES = 4


def assemble(
    manifest: Manifest, encoder: onnx.ModelProto, head: onnx.ModelProto, selftest_inputs: Inputs
) -> tuple[Bundle, Graphs]:
    """The sealed bundle, and its graphs loaded on the CPU."""
    declared = (*encoder.graph.output, *head.graph.input, *head.graph.output)
    extras = [value.name for value in declared if value.name not in (*HEAD_INPUTS, *HEAD_OUTPUTS)]
    tolerance = _SELFTEST_TOLERANCE[manifest.precision]
    manifest = manifest.model_copy(
        update={"extras": tuple(extras), "selftest_tolerance": tolerance}
    )
    files = {ENCODER_FILE: encoder.SerializeToString(), HEAD_FILE: head.SerializeToString()}
    graphs = Graphs(Bundle(manifest, files))
    selftest = record_selftest(graphs, selftest_inputs)
    return Bundle.seal(manifest, {**files, SELFTEST_FILE: selftest}), graphs


def model_name(name: str | None, folder: Path) -> str:
    """By default the bundle folder's name: `cells`, for `models/cells` and `models/cells/2`."""
    folder = folder.resolve()
    is_version = re.fullmatch(r"v?\d+", folder.name) and folder.parent.name
    return (name or (folder.parent.name if is_version else folder.name))[:200]


def synthetic_inputs(manifest: Manifest, network: Network) -> Inputs:
    """Smooth blotches of colour, or rows in the range of the training data. Nobody's record."""
    inputs = input_kind(manifest).synthetic(_SELFTEST_SAMPLES)
    if manifest.feature_names and isinstance(network.backbone, TableBackbone | WithExtremity):
        scaling = network.backbone.normalise
        inputs = inputs * scaling.std.numpy() + scaling.mean.numpy()
    return inputs
