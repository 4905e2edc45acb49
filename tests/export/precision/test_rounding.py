import numpy as np
import onnx
import pytest

from conceptserve_export._precision._convolutions import round_convolutions, round_kernels
from conceptserve_runtime._onnx._sessions import cpu_session


@pytest.mark.parametrize("seed", range(5))
def test_weights_land_on_the_grid_and_each_kernels_errors_cancel(seed):
    weight = np.random.default_rng(seed).standard_normal((8, 6, 3, 3)).astype(np.float32)
    step = np.abs(weight).max(axis=(1, 2, 3), keepdims=True) / 64
    levels = round_kernels(weight) / step
    errors = levels - weight / step

    np.testing.assert_allclose(levels, levels.round(), atol=1e-4)
    assert np.abs(levels).max(axis=(1, 2, 3)) == pytest.approx(64)
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(axis=(2, 3))).max() < 0.5001


@pytest.mark.parametrize("groups", [1, 2])
def test_the_bias_makes_up_for_the_mean_error(groups):
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]> g (float[N,4,5,5] x) => (float[N,6,5,5] y)'
        f"{{ r = Relu(x) y = Conv<group = {groups}>(r, w, b) }}"
    )
    for name, shape in (("w", (6, 4 // groups, 1, 1)), ("b", (6,))):
        values = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    x = random.uniform(5, 9, (3, 4, 5, 5)).astype(np.float32)

    exact, rounded = (
        cpu_session(each.SerializeToString(), 1).run(None, {"x": x})[0]
        for each in (model, round_convolutions(model, [x]))
    )
    assert np.abs(rounded - exact).max() > 1e-3
    np.testing.assert_allclose((rounded - exact).mean(axis=(0, 2, 3)), 0, atol=1e-4)
