"""A run fixes the range of its deep pictures, and its bundle keeps it."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from conceptserve_dataio import read_data
from conceptserve_dataio._columns import _images
from conceptserve_export import export, wrap
from conceptserve_runtime import Schema
from conceptserve_runtime._bundle._folder import read_manifest
from conceptserve_runtime._bundle._preprocessing import SampleRange
from conceptserve_train import Datasets, TrainConfig, train
from conceptserve_train._data import _samples
from conceptserve_train._recipes import find_sample_ranges
from conceptserve_train._training._setup import set_up_run
from tests.support.pictures import GREY, saved
from tests.support.training import TINY_BACKBONE

BRIGHT = (GREY / 255 * 4095).astype(np.uint16)
DIM = BRIGHT // 16
TWELVE_BITS = (SampleRange(kind="16-bit", low=0, high=4095),)
CONFIG = TrainConfig(**TINY_BACKBONE, family="cbm", epochs=1)


@pytest.fixture
def deep_data(tmp_path):
    """The one test picture is far brighter than any that training sees."""
    rows = ["image,label,split,glows"]
    for row, split in enumerate(["train"] * 8 + ["val"] * 4 + ["test"]):
        samples = BRIGHT * 16 if split == "test" else (DIM, BRIGHT)[row % 2]
        (tmp_path / f"{row}.png").write_bytes(saved(np.roll(samples, row, axis=0)))
        rows.append(f"{row}.png,{('dim', 'bright')[row % 2]},{split},{row % 2}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    return tmp_path


@pytest.mark.slow
def test_the_bundle_sees_a_dim_picture_as_dim(deep_data, tmp_path, run_command):
    export(train(deep_data, tmp_path / "run", CONFIG), bundle := tmp_path / "bundle")
    run_command("preview", deep_data / "0.png", "--bundle", bundle, "--out", tmp_path / "seen.png")

    assert read_manifest(bundle).preprocessing.sample_ranges == TWELVE_BITS
    np.testing.assert_allclose(Image.open(tmp_path / "seen.png").convert("L"), GREY / 16, atol=1)


def test_the_papers_augmentation_keeps_the_range(deep_data, tmp_path, monkeypatch):
    brightest, augment = set(), _samples.augment

    def watched(pixels, *others):
        brightest.add(round(pixels.max() / 16))
        return augment(pixels, *others)

    monkeypatch.setattr(_samples, "augment", watched)
    train(deep_data, tmp_path / "run", CONFIG.model_copy(update={"augment": "paper"}))
    assert brightest == {1, 16}


@pytest.mark.slow
def test_a_wrapped_classifier_gets_the_range_of_its_data(deep_data, tmp_path):
    layers = nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    wrap(nn.Sequential(*layers), deep_data, tmp_path / "bundle", image_size=16)
    assert read_manifest(tmp_path / "bundle").preprocessing.sample_ranges == TWELVE_BITS


@pytest.mark.parametrize(
    "given_as",
    [
        saved,
        np.asarray,
        Image.fromarray,
        lambda samples: Image.fromarray(samples.astype(np.int32)),
        lambda samples: Image.fromarray(samples.astype(np.float32)),
        lambda samples: torch.tensor(samples.astype(np.int16))[None],
    ],
    ids=["bytes", "array", "PIL I;16", "PIL I", "PIL F", "tensor"],
)
def test_a_users_dataset_keeps_dim_pictures_dim(given_as):
    items = [(given_as(DIM), [0], "dim"), (given_as(BRIGHT), [1], "bright")]
    schema = Schema.from_names(classes=["dim", "bright"], concepts=["glows"])
    setup = set_up_run(Datasets(schema=schema, train=items, val=items), CONFIG, None)
    np.testing.assert_allclose(setup.val.stack([0, 1])[..., 0], [GREY / 16, GREY], atol=1.6)


def test_ordinary_pictures_are_not_read_for_a_range(image_data, monkeypatch):
    monkeypatch.setattr(_images, "read_file", lambda path: pytest.fail(f"{path} was read"))
    assert find_sample_ranges(read_data(image_data)) == ()
