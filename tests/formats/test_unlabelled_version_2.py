"""Runs and bundles whose concepts came from phrases, and from discovery. Never remake them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from conceptserve_runtime import ConceptModel
from conceptserve_train import load_run
from tests.support.pictures import saved

STORED = Path(__file__).parent / "unlabelled-v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
PIXELS = np.full((16, 16, 3), (180, 110, 30), np.uint8)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_bundle_answers_as_it_did_and_marks_the_same_concepts(name):
    model, expected = ConceptModel(STORED / f"{name}.zip"), EXPECTED[name]
    first = model.predict(saved(PIXELS))
    corrected = model.intervene(first, expected["corrections"], mode="as-trained")
    assert first.concepts == pytest.approx(expected["concepts"], abs=1e-3)
    assert corrected.probabilities == pytest.approx(expected["probabilities"], abs=1e-3)
    assert list(model.schema.unchecked_concepts) == expected["unchecked"]


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_opens_with_no_network_and_gives_its_bundles_concepts(name):
    with torch.no_grad():
        p, _ = load_run(STORED / f"{name}-run")._network(torch.tensor(PIXELS[None]))
    assert p[0].tolist() == pytest.approx(list(EXPECTED[name]["concepts"].values()), abs=1e-3)
