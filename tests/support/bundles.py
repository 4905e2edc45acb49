"""Tiny real bundles, built without torch."""

import io

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from conceptserve_runtime import Schema
from conceptserve_runtime._bundle._folder import Bundle, write_bundle
from conceptserve_runtime._bundle._manifest import Manifest
from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._onnx._graphs import Graphs
from conceptserve_runtime._onnx._selftest import record_selftest

SCHEMA = Schema.from_names(
    classes=["basophil", "monocyte", "neutrophil"],
    concepts=[
        "granularity",
        "cell_size::small",
        "cell_size::medium",
        "cell_size::big",
        "colour::red",
        "colour::blue",
    ],
    exclusive=["cell_size"],
)
FEATURES = ("age", "weight", "ward::north", "ward::south")
ROW = {"age": 0.6, "weight": -1.5, "ward": "south"}
SIDE = 8
CONTEXT = 4


def make_bundle(folder, *, name="cells", seed=0, features=(), schema=SCHEMA, side=SIDE):
    """Writes a random model of images, or of `features`. A seed stands for one trained model."""
    random = np.random.default_rng(seed)
    manifest = Manifest(
        **schema.model_dump(),
        name=name,
        family="test",
        feature_names=features,
        preprocessing=None if features else Preprocessing(height=side, width=side),
    )
    files = {
        "head.onnx": _head(random, schema),
        "encoder.onnx": _encoder(random, schema, features, side),
    }
    if features:
        inputs = random.normal(size=(2, len(features))).astype(np.float32)
    else:
        inputs = random.integers(0, 256, (2, side, side, 3), dtype=np.uint8)
    files["selftest.npz"] = record_selftest(Graphs(Bundle(manifest, files), 1), inputs)
    write_bundle(Bundle.seal(manifest, files), folder)
    return folder


def picture(seed=0, side=SIDE):
    """A PNG of noise."""
    pixels = np.random.default_rng(seed).integers(0, 256, (side, side, 3), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=0)
    return buffer.getvalue()


def _encoder(random, schema, features, side):
    concepts = len(schema.concepts)
    if features:
        source, size, centre, scale = _floats("features", len(features)), len(features), 0, 1
    else:
        source = helper.make_tensor_value_info("image", TensorProto.UINT8, ["N", side, side, 3])
        size, centre, scale = side * side * 3, 128, 0.001 * SIDE / side
    nodes = [
        helper.make_node("Cast", [source.name], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("Sub", ["flat", "centre"], ["x"]),
        helper.make_node("MatMul", ["x", "to_scores"], ["scores"]),
        helper.make_node("Sigmoid", ["scores"], ["concept_probs"]),
        helper.make_node("MatMul", ["x", "to_context"], ["context"]),
    ]
    weights = {
        "centre": centre,
        "to_scores": scale * random.normal(size=(size, concepts)),
        "to_context": scale * random.uniform(1, 2, size=(size, CONTEXT)),
    }
    outputs = [_floats("concept_probs", concepts), _floats("context", CONTEXT)]
    return _serialise(nodes, [source], outputs, weights)


def _head(random, schema):
    concepts, classes = len(schema.concepts), len(schema.classes)
    nodes = [
        helper.make_node("Cast", ["mask"], ["corrected"], to=TensorProto.BOOL),
        helper.make_node("Where", ["corrected", "values", "concept_probs"], ["concepts"]),
        helper.make_node("MatMul", ["concepts", "from_concepts"], ["explained"]),
        helper.make_node("MatMul", ["context", "from_context"], ["residual"]),
        helper.make_node("Add", ["explained", "residual"], ["logits"]),
    ]
    weights = {
        "from_concepts": random.normal(size=(concepts, classes)),
        "from_context": 0.1 * random.normal(size=(CONTEXT, classes)),
    }
    inputs = [_floats(name, concepts) for name in ("concept_probs", "mask", "values")]
    inputs.insert(1, _floats("context", CONTEXT))
    outputs = [_floats("logits", classes), _floats("concepts", concepts)]
    return _serialise(nodes, inputs, outputs, weights)


def _floats(name, width):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", width])


def _serialise(nodes, inputs, outputs, weights):
    tensors = [numpy_helper.from_array(np.asarray(w, np.float32), n) for n, w in weights.items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
