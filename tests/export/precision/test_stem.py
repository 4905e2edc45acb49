import numpy as np
import onnx
import pytest

from conceptserve_export._graphs._onnx import parse_graph
from conceptserve_export._precision import _lower
from conceptserve_runtime._onnx._sessions import cpu_session

RESNET = "strides = [2, 2], pads = [3, 3, 3, 3]"
PLAIN = "out = Relu(stem)"
SHARED_PICTURE = """
    side = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(picture)
    out = Concat<axis = 1>(stem, side)
"""


def network(height, width, attributes, parameters, rest):
    random = np.random.default_rng(0)
    shapes = {"weight": (5, 3, 7, 7), "bias": (5,)}
    constants = {name: random.normal(size=shapes[name]).astype(np.float32) for name in parameters}
    body = f"""
        floats = Cast<to = 1>(image)
        centred = Sub(floats, mean)
        picture = Transpose<perm = [0, 3, 1, 2]>(centred)
        stem = Conv<{attributes}>(picture, {", ".join(parameters)})
        {rest}
        h = Flatten(out)
    """
    signature = f"(uint8[N, {height}, {width}, 3] image) => (float[N, C] h)"
    model = parse_graph(signature, body, constants | {"mean": np.float32([90, 110, 130])})
    for node in model.graph.node:
        node.name = node.output[0]
    return model


@pytest.mark.parametrize(
    ("height", "width", "attributes", "parameters", "rest", "channels"),
    [
        (32, 32, RESNET, ["weight", "bias"], PLAIN, 12),
        (9, 4, RESNET, ["weight"], PLAIN, 12),
        (32, 30, RESNET, ["weight", "bias"], PLAIN, 3),
        (32, 32, "strides = [2, 2]", ["weight", "bias"], PLAIN, 3),
        (32, 32, RESNET, ["weight", "bias"], SHARED_PICTURE, 3),
    ],
    ids=["ResNet", "tiny, with no bias", "odd width", "no padding", "shared picture"],
)
def test_a_resnets_stem_is_widened_and_no_result_changes(
    monkeypatch, height, width, attributes, parameters, rest, channels
):
    model = network(height, width, attributes, parameters, rest)
    images = np.random.default_rng(1).integers(0, 256, (3, height, width, 3), np.uint8)
    widened = _lower.to_int8(model, [images])
    monkeypatch.setattr(_lower, "widen_stem", lambda model: None)
    plain = _lower.to_int8(model, [images])

    onnx.checker.check_model(widened, full_check=True)
    assert [t.dims[1] for t in widened.graph.initializer if len(t.dims) == 4] == [channels]
    (actual,), (expected,) = (
        cpu_session(each.SerializeToString(), 1).run(None, {"image": images})
        for each in (widened, plain)
    )
    np.testing.assert_array_equal(actual, expected)
    assert len(np.unique(actual)) > 20
