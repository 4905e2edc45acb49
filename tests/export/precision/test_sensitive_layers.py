"""int8 for a backbone with depthwise convolutions."""

import numpy as np
import onnx
import pytest

from conceptserve_export._precision import to_int8
from conceptserve_export._precision._lower import _quantised
from conceptserve_export._precision._sensitive import _features

BATCHES = list(np.random.default_rng(0).standard_normal((4, 8, 8, 6, 6), np.float32))


def network(spread, groups=8):
    """The first layer makes one channel `spread` times as large, and the second undoes that."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]> g (float[N,8,6,6] x) => (float[N,288] h) {'
        f"[a] a = Conv(x, w0) [b] b = Conv<group = {groups}>(a, w1)"
        "[c] c = Conv(b, w2) [d] d = Conv(c, w3) [h] h = Flatten(d) }"
    )
    scales, same = np.array([spread, *[1] * 7])[:, None], np.eye(8)
    second = (np.ones((8, 1)) if groups == 8 else same) / scales
    for number, weight in enumerate((same * scales, second, same, same)):
        values = weight[..., None, None].astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"w{number}"))
    return model


def in_float(model):
    stored = {each.name for each in model.graph.initializer}
    return [n.name for n in model.graph.node if n.op_type == "Conv" and n.input[1] in stored]


def test_the_layers_whose_channels_one_scale_cannot_hold_stay_in_float():
    model = network(spread=500)
    exact, lowered = _features(model, BATCHES), to_int8(model, BATCHES)
    assert np.abs(_features(_quantised(model, BATCHES, 0), BATCHES) - exact).mean() > 0.5
    assert np.abs(_features(lowered, BATCHES) - exact).mean() < 0.02
    assert in_float(lowered) == ["a", "b"]


@pytest.mark.parametrize("model", [network(spread=1), network(spread=500, groups=1)])
def test_a_backbone_that_holds_or_has_no_depthwise_layer_is_all_int8(model):
    assert in_float(to_int8(model, BATCHES)) == []
