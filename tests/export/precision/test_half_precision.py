"""Backbones that are awkward to convert to fp16."""

import numpy as np
import pytest
import torch
from torch import nn

from conceptserve_export import export
from conceptserve_export._graphs._encoder import Backbone
from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle._manifest import Manifest
from conceptserve_runtime._onnx._sessions import cpu_session
from conceptserve_train import TrainConfig, train
from conceptserve_train._backbones._builders import TableBackbone
from tests.support.bundles import SCHEMA
from tests.support.training import FEATURES

pytestmark = pytest.mark.slow

MANIFEST = Manifest(
    **SCHEMA.model_dump(), name="half", family="cbm", precision="fp16", feature_names=FEATURES
)


class Branching(nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))


def test_a_layer_may_have_the_same_numbers_as_the_scaling():
    module = TableBackbone(nn.Sequential(nn.Linear(5, 5), nn.LayerNorm(5)), 5)
    session = cpu_session(Backbone(module, MANIFEST, None).graph.SerializeToString(), 1)
    rows = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
    (h,) = session.run(None, {"features": rows.numpy()})
    np.testing.assert_allclose(h, module(rows).detach(), atol=0.02)


def test_a_family_that_reads_the_columns_has_nothing_to_convert(table_data, tmp_path):
    run = train(
        table_data, tmp_path / "run", TrainConfig(family="tabcbm", features=FEATURES, epochs=1)
    )
    assert export(run, tmp_path / "bundle", precision="fp16").parity.logit_difference < 1e-3


def test_what_cannot_be_converted_is_refused_with_a_way_out():
    with pytest.raises(ConceptError, match=r"run in fp16\. Export it in fp32") as raised:
        Backbone(TableBackbone(Branching(), 5), MANIFEST, None)
    assert raised.value.reason == "MODEL_NOT_EXPORTABLE"
