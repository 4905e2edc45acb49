"""What shortens fine-tuning: pictures that grow, and are decoded once."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conceptserve_runtime._bundle import Preprocessing
from conceptserve_runtime._inputs import ImageInput
from conceptserve_train import TrainConfig, train
from conceptserve_train._backbones import ImageBackbone, named_backbone
from conceptserve_train._data import Growth, Samples, _growth, _samples, first_layers
from conceptserve_train._recipes._image import ImageRecipe
from tests.support.training import TINY_BACKBONE


@given(st.integers(8, 300), st.integers(0, 300), st.integers(1, 60))
def test_the_side_never_shrinks_and_the_last_epoch_has_it_in_full(first, more, epochs):
    growth = Growth(first, first + more, epochs)
    sides = [growth.side(epoch) for epoch in range(epochs)]
    assert sides == sorted(sides)
    assert first <= sides[0] <= sides[-1] == growth.full
    assert sum(side < growth.full for side in sides) == growth.early_epochs


def test_a_picture_keeps_its_proportions_and_its_row():
    pictures, rows = torch.full((2, 64, 128, 3), 77, dtype=torch.uint8), torch.ones(2, 3)
    smaller, same = Growth(64, 128, 5).shrink([pictures, rows], 0, at_random=True)
    assert (smaller.shape, smaller.unique().tolist()) == ((2, 32, 64, 3), [77])
    assert same is rows


@pytest.mark.parametrize(
    ("settings", "side", "samples", "early"),
    [
        ({}, 128, 2000, 64),
        ({}, 128, 1999, None),
        ({}, 96, 2000, None),
        ({"freeze_backbone": True}, 128, 2000, None),
        ({"augment": "paper"}, 128, 2000, None),
        ({"backbone": "timm/vit_tiny_patch16_224"}, 224, 2000, None),
        ({"early_image_size": 128}, 128, 2000, 128),
    ],
)
def test_pictures_grow_by_default_only_where_that_is_safe(settings, side, samples, early):
    config = TrainConfig(**TINY_BACKBONE | {"image_size": side} | settings)
    kind = ImageInput(Preprocessing(height=side, width=side))
    backbone = named_backbone(config, with_weights=False)
    assert ImageRecipe(None).early_image_size(config, kind, backbone, samples) == early


def test_the_first_layers_of_a_resnet_are_its_stem_and_first_stage():
    backbone = named_backbone(TrainConfig(pretrained=False), with_weights=False)
    names = first_layers(backbone, torch.zeros(2, 64, 64, 3, dtype=torch.uint8))
    assert {name.split(".")[1] for name in names} == {"conv1", "bn1", "layer1"}


def test_training_sees_small_pictures_first_and_then_holds_the_first_layers(
    image_data, tmp_path, monkeypatch
):
    seen, forward = [], ImageBackbone.forward

    def noting(backbone, pictures):
        if backbone.training:
            seen.append((pictures.shape[1], next(backbone.parameters()).requires_grad))
        return forward(backbone, pictures)

    monkeypatch.setattr(ImageBackbone, "forward", noting)
    monkeypatch.setattr(_growth, "_FEW_WEIGHTS", 0.5)  # The later layers are tiny here too.
    run = train(image_data, tmp_path, TrainConfig(**TINY_BACKBONE, early_image_size=16, epochs=2))
    assert seen == [(16, True)] * 3 + [(32, False)] * 3
    assert all(each.requires_grad for each in run._network.backbone.parameters())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--early-image-size", 64], "the pictures have only 32 pixels"),
        (["--early-image-size", 16, "--freeze-backbone"], "Leave out --early-image-size"),
    ],
)
def test_an_early_size_that_cannot_be_is_refused(image_data, run_command, tmp_path, flags, message):
    tiny = ("--backbone", "timm/test_resnet", "--no-pretrained", "--image-size", 32)
    assert message in run_command("train", image_data, "--out", tmp_path, *tiny, *flags).err


@pytest.mark.parametrize(("limit", "read_again"), [(1000, []), (3 * 48, [3, 4]), (1, [*range(5)])])
def test_pictures_are_decoded_once_as_far_as_they_fit(monkeypatch, limit, read_again):
    pictures, reads = torch.randint(256, (5, 4, 4, 3), dtype=torch.uint8), []
    truth = torch.zeros(5, 1), torch.zeros(5)
    samples = Samples(lambda at: reads.append(at) or pictures[at].numpy(), *truth, inputs_key="k")
    monkeypatch.setattr(_samples, "_MOST_REMEMBERED_BYTES", limit)
    remembered = samples.remembered()
    reads.clear()
    assert torch.equal(torch.stack([remembered[at][0] for at in range(5)]), pictures)
    assert reads == read_again
