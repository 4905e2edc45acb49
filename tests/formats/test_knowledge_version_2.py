"""Runs and bundles that hold rules, a graph or a book of rules. Never remake them."""

import json
from pathlib import Path

import pytest
import torch

from conceptserve_runtime import ConceptModel
from conceptserve_train import load_run

STORED = Path(__file__).parent / "knowledge-v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
ROW = {"x0": 105_000, "x1": 0.5, "x2": 0.4, "x3": 0.2, "x4": 0.4}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_bundle_answers_as_it_did_and_shows_what_it_knows(name, run_command):
    model, expected = ConceptModel(STORED / f"{name}.zip"), EXPECTED[name]
    corrected = model.intervene(model.predict(features=ROW), {"big": True})
    assert corrected.probabilities == pytest.approx(expected["corrected"], abs=1e-3)
    assert expected["line"] in run_command("rules", STORED / f"{name}.zip").out


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_opens_without_its_file_and_answers_as_it_did(name):
    network = load_run(STORED / f"{name}-run")._network
    with torch.no_grad():
        logits = network.family.uncorrected_logits(
            network.backbone(torch.tensor([[*ROW.values()]]))
        )
    assert logits.softmax(dim=1)[0].tolist() == pytest.approx(EXPECTED[name]["first"], abs=1e-3)


def test_a_stored_book_can_be_verified(run_command):
    verdict = json.loads(
        run_command("rules", STORED / "cmr.zip", "--verify", "b: dark", "--json").out
    )
    assert verdict["counterexamples"][0]["rule"] == "big and not shape::tall"
