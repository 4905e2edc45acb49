"""What would go wrong on a GPU, found without one."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from conceptserve_runtime import Schema
from conceptserve_runtime._inputs import RowInput
from conceptserve_train import TrainConfig, train
from conceptserve_train._families._base import Batch, Objective
from conceptserve_train._families._registry import FAMILIES
from conceptserve_train._recipes import recipe_for
from conceptserve_train._runs._run import build_network
from tests.support.families import VARIANTS
from tests.support.training import TINY_BACKBONE

SCHEMA = Schema.from_names(["a", "b", "c"], ["big", "shape::flat", "shape::round", "shape::tall"])


class OneDevice(TorchDispatchMode):
    """Refuses an operation on tensors of two devices, but for single numbers, as CUDA does."""

    def __init__(self, number):
        super().__init__()
        self.number = number

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            assert all(t.is_meta or not t.ndim for t in tensors), f"{operation} mixes devices"
            if operation is torch.ops.aten._local_scalar_dense.default:
                return self.number  # A meta tensor has no value for a branch to depend on.
        return operation(*args, **(kwargs or {}))


def step_on_meta(config, inputs, features=0, **backbone_options):
    """All that Lightning runs on the device: a training step, and a validation step."""
    row = RowInput([f"x{at}" for at in range(features)], **backbone_options)
    backbone = recipe_for(None if features else "image", row, None).rebuild(config, row, {})
    network = build_network(config, SCHEMA, backbone, inputs).to("meta")
    concepts, labels = torch.ones(len(inputs), 4), torch.arange(len(inputs)) % 3
    objective = Objective(config, concepts, labels, 3).to("meta")
    inputs, concepts, labels = (tensor.to("meta") for tensor in (inputs, concepts, labels))
    for number in (1, 0):
        with OneDevice(number):
            batch = Batch.of(network.eval().backbone(inputs), concepts, labels)
            network.family.loss(batch, objective)
            assert network.family.uncorrected_logits(batch.h).is_meta
    for number in (1, 2):
        with OneDevice(number):
            batch = Batch.of(network.train().backbone(inputs), concepts, labels)
            network.family.loss(batch, objective).backward()


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_no_family_leaves_a_tensor_on_the_cpu(variant):
    family, options = VARIANTS[variant]
    step_on_meta(
        TrainConfig(family=family, options=options), torch.zeros(6, 5), 5, allow_missing=True
    )


@pytest.mark.slow
def test_nor_does_senn():
    step_on_meta(TrainConfig(family="senn"), torch.zeros(6, 5), 5, allow_missing=True)


def test_nor_does_a_backbone_for_pictures():
    step_on_meta(TrainConfig(**TINY_BACKBONE), torch.zeros(6, 32, 32, 3, dtype=torch.uint8))


def test_a_family_that_does_is_caught(monkeypatch):
    class Careless(FAMILIES["cbm"]):
        def score(self, h):
            z, context = super().score(h)
            return z * (z > torch.arange(self.n_concepts)), context

    monkeypatch.setitem(FAMILIES, "careless", Careless)
    with pytest.raises(AssertionError, match="mixes devices"):
        step_on_meta(TrainConfig(family="careless"), torch.zeros(6, 5), 5)


@pytest.fixture
def operators():
    """Set to TF32, as cuDNN is by default and a user may set the other."""
    both = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    before = [operator.fp32_precision for operator in both]
    for operator in both:
        operator.fp32_precision = "tf32"
    yield both
    for operator, precision in zip(both, before, strict=True):
        operator.fp32_precision = precision


@pytest.mark.parametrize("is_frozen", [True, False])
def test_the_final_features_are_computed_without_tf32(image_data, tmp_path, operators, is_frozen):
    seen = []
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1))
    backbone.register_forward_hook(lambda *_: seen.append({o.fp32_precision for o in operators}))

    config = TrainConfig(image_size=32, epochs=1, freeze_backbone=is_frozen)
    train(image_data, tmp_path / "run", config, backbone=backbone)
    assert seen[-2:] == [{"ieee"}] * 2  # The two batches of the validation split.
    assert [operator.fp32_precision for operator in operators] == ["tf32"] * 2
