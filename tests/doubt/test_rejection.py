"""`glancenet` refers the inputs that it cannot reconstruct, or that are far from every class."""

import numpy as np
import pytest
import torch

from conceptserve_export import adapt
from conceptserve_export._guard import Rejection
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision import SHIFTED_ABOVE, unpack_state
from conceptserve_train import load_run
from tests.support.doubt import row_of, rows_of
from tests.support.training import FEATURES, _write

pytestmark = pytest.mark.slow
# Each value is ordinary, but nothing has two shapes.
TWO_SHAPES = row_of(1, 0, "flat") | {"x2": 0.8, "x4": 0.8}


def features(rows):
    return [{name: float(row[name]) for name in FEATURES} for row in rows]


def referred(bundle, rows):
    model = ConceptModel(bundle)
    return np.mean([model.predict(features=row).shifted for row in features(rows)])


def test_it_refers_what_the_guard_lets_pass_and_accepts_most_familiar_rows(models, client):
    first = client.predict(features=TWO_SHAPES, model="glancenet")
    assert first.refer_reasons == client.intervene(first, {"big": True}).refer_reasons
    assert first.refer_reasons == ("shifted",)
    assert unpack_state(first.state).outputs["shift_score"][0] < SHIFTED_ABOVE
    assert 0.03 < referred(models / "bundles/glancenet", rows_of(models / "data")[4::5]) < 0.17


def test_each_of_the_two_signs_rejects_a_twentieth_of_the_validation_rows(models):
    network = load_run(models / "runs/glancenet")._network
    rows = torch.tensor([[*row.values()] for row in features(rows_of(models / "data")[3::5])])
    with torch.no_grad():
        rejection = Rejection(network.neck, network.family, h := network.backbone(rows))
        beyond = network.family.strangeness(network.neck(h)) > rejection.cuts
        assert beyond.sum(dim=0).tolist() == [9, 9]
        assert torch.equal(rejection(h)[:, 0] > SHIFTED_ABOVE, beyond.any(dim=1))


def test_after_adapting_it_accepts_the_new_site_and_still_refers_a_stranger(models, tmp_path):
    moved = [row | {"x3": float(row["x3"]) + 1.5} for row in rows_of(models / "data")[:160]]
    site = _write(tmp_path / "site", [row | {"split": "train"} for row in moved[:60]])
    before = models / "bundles/glancenet"
    after = adapt(before, site, tmp_path / "adapted").path
    assert referred(before, moved[60:]) > 0.6
    assert referred(after, moved[60:]) < 0.3
    assert referred(after, [TWO_SHAPES | {"x3": -1}]) == 1
