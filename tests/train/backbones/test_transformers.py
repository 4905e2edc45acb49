"""A vision transformer at another picture size than its own."""

import pytest
import safetensors.torch
import timm
import torch

from conceptserve_export import export
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_train import TrainConfig, load_run, train

pytestmark = pytest.mark.slow


def config(side, **settings):
    return TrainConfig(backbone="timm/test_vit3", image_size=side, epochs=1, **settings)


def test_it_trains_from_weights_of_its_own_size_and_is_served(image_data, tmp_path):
    own = timm.create_model("test_vit3", num_classes=0)
    torch.nn.init.constant_(own.pos_embed, 0.25)
    safetensors.torch.save_file(own.state_dict(), weights := tmp_path / "vit.safetensors")
    train(image_data, tmp_path / "run", config(32, weights=weights, freeze_backbone=True))

    positions = load_run(tmp_path / "run")._network.backbone.net.pos_embed
    torch.testing.assert_close(positions, torch.full((1, 5, own.embed_dim), 0.25))
    model = ConceptModel(export(tmp_path / "run", tmp_path / "bundle").path)
    assert model.predict(image_data / "images/0.png").label in model.schema.classes


def test_a_size_that_cuts_a_patch_is_refused_with_one_that_fits(image_data, tmp_path):
    with pytest.raises(ConceptError, match="multiple of 16, such as 48"):
        train(image_data, tmp_path / "run", config(40, pretrained=False))
