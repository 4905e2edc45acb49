"""The model and the photographs that are measured, unless others are given."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

from conceptserve_export._bundling._build import Splits, build
from conceptserve_export._graphs._encoder import Backbone
from conceptserve_runtime import Schema
from conceptserve_runtime._bundle._manifest import Manifest, Precision
from conceptserve_runtime._bundle._preprocessing import Preprocessing
from conceptserve_runtime._inputs._images._input import read_image
from conceptserve_train import TrainConfig
from conceptserve_train._backbones import named_backbone
from conceptserve_train._data._samples import Samples
from conceptserve_train._runs._run import Network, build_network

CONCEPTS, CLASSES = 112, 200
SIZE = Preprocessing(height=224, width=224, resizer="simd")
SCHEMA = Schema.from_names(
    [f"class {index}" for index in range(CLASSES)], [f"c{index}" for index in range(CONCEPTS)]
)


def photographs(count: int = 32) -> list[bytes]:
    """Crops of scikit-learn's two photographs, as JPEGs of 500 by 375 pixels."""
    random, whole, files = np.random.default_rng(0), load_sample_images().images, []
    for index in range(count):
        top, left = random.integers(0, (52, 140))
        crop = whole[index % 2][top : top + 375, left : left + 500]
        Image.fromarray(crop).save(file := io.BytesIO(), "JPEG", quality=85)
        files.append(file.getvalue())
    return files


@torch.no_grad()
def random_network() -> Network:
    """A MixCEM on a ResNet-18, the same each time. Speed does not depend on the weights."""
    torch.manual_seed(0)
    config, example = TrainConfig(pretrained=False), torch.tensor(_pixels(2))
    backbone = named_backbone(config, with_weights=False)
    for module in backbone.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # timm starts each block's last one at 0, which would switch the block off.
            module.weight.fill_(1)
            module.momentum = 1
    backbone.train()(example)
    return build_network(config, SCHEMA, backbone, example).eval()


def export_bundle(network: Network, precision: Precision, folder: Path) -> None:
    """With the guard and the parity check, as `conceptserve export` makes it."""
    manifest = Manifest(
        **SCHEMA.model_dump(),
        name="bench",
        family="mixcem",
        precision=precision,
        preprocessing=SIZE,
    )
    pixels = _pixels(32)
    truth = torch.tensor(np.random.default_rng(0).integers(0, 2, (CLASSES, CONCEPTS))).float()
    train = Samples(lambda index: pixels[index % len(pixels)], truth, torch.arange(CLASSES))
    backbone = Backbone(network.backbone, manifest, train.sample(16))
    build(network, manifest, backbone, Splits(train, train.sample(32)), folder)


def _pixels(count: int) -> np.ndarray:
    return np.stack([read_image(file, SIZE) for file in photographs(count)])
