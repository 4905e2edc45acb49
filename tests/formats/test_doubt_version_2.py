"""Runs and bundles with uncertainty, mistakes, proposals and rejection. Never remake them.

The `probcbm` run is from before that family returned its uncertainty.
"""

import json
from pathlib import Path

import pytest
import torch

from conceptserve_runtime import ConceptModel
from conceptserve_train import load_run
from tests.support.doubt import row_of

STORED = Path(__file__).parent / "doubt-v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
ROW = row_of(0.6, 1, "round")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_bundle_answers_as_it_did(name):
    model, then = ConceptModel(STORED / f"{name}.zip"), EXPECTED[name]
    first = model.predict(features=ROW)
    corrected = model.intervene(first, {"dark": False}, mode="as-trained")
    assert [*corrected.probabilities.values()] == pytest.approx(then["probabilities"], abs=1e-4)
    for field in ("shift_score", "class_uncertainty", "likely_mistake"):
        assert getattr(first, field) == (then[field] and pytest.approx(then[field], rel=1e-2))
    assert model.counterfactual(first, "c").proposed == then["proposed"]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_answers_as_it_did(name):
    network = load_run(STORED / f"{name}-run")._network
    with torch.no_grad():
        p, context = network(torch.tensor([[*ROW.values()]]))
        logits = network.family.head(p, context, torch.eye(5)[[1]], 0 * p)["logits"]
    assert logits.softmax(1)[0].tolist() == pytest.approx(EXPECTED[name]["probabilities"], abs=1e-5)


def test_a_state_keeps_its_flag_of_a_likely_mistake():
    state = (STORED / "state-likely-mistake.bin").read_bytes()
    assert ConceptModel(STORED / "probcbm.zip").intervene(state, {}).likely_mistake
