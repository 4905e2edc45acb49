"""Heat maps point at what the model used."""

import numpy as np
import pytest
from torch import nn

from conceptserve_export import export
from conceptserve_runtime import ConceptError, Schema
from conceptserve_runtime._decision import Engine
from conceptserve_train import Datasets, TrainConfig, train

pytestmark = pytest.mark.slow

SCHEMA = Schema.from_names(["healthy", "ill"], ["red", "blue"])


def spots(random, red=None, blue=None):
    """A picture of 4 by 6 cells, with a red and a blue spot in the cells given."""
    pixels = random.integers(0, 40, (32, 48, 3), np.uint8)
    for cell, channel in ((red, 0), (blue, 2)):
        if cell is not None:
            top, left = 8 * np.array(divmod(cell, 6))
            pixels[top : top + 8, left : left + 8, channel] = 255
    return pixels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    random, items = np.random.default_rng(0), []
    for _ in range(400):
        present = random.integers(0, 2, 2)
        cells = [
            at if on else None for at, on in zip(random.permutation(24), present, strict=False)
        ]
        items.append((spots(random, *cells), present, present[0]))
    backbone = nn.Sequential(
        nn.Conv2d(3, 16, 8, stride=8), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    )
    data = Datasets(schema=SCHEMA, train=items[:300], val=items[300:])
    config = TrainConfig(epochs=15, learning_rate=0.01, augment="none")
    return train(data, tmp_path_factory.mktemp("spots"), config, backbone=backbone)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_each_map_peaks_on_its_own_spot(run, precision, tmp_path):
    engine = Engine(export(run, tmp_path / "spots", precision=precision).path, "cpu")
    assert "heat_maps" in engine.extras
    random = np.random.default_rng(1)
    for red, blue in ((0, 23), (8, 15), (21, 4)):
        prepared = engine.prepare(spots(random, red, blue))
        maps = engine.heat_maps(prepared)
        assert maps.concepts.shape == maps.classes.shape == (2, 4, 6)
        assert [each.argmax() for each in (*maps.concepts, maps.classes[1])] == [red, blue, red]
        assert (maps.concepts.min(), maps.concepts.max()) == (0, 1)
        assert not any("cells" in name for name in engine.encode([prepared])[0].outputs)


def test_a_model_without_them_says_why(image_bundle):
    engine = Engine(image_bundle, "cpu")
    with pytest.raises(ConceptError, match="has no heat maps"):
        engine.heat_maps(engine.prepare(np.zeros((8, 8, 3), np.uint8)))
