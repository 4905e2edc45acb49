"""A run and bundles as format version 2 wrote them. Never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from conceptserve_runtime import ConceptModel
from conceptserve_train import load_run

STORED = Path(__file__).parent / "v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_a_run_imputes_as_it_did():
    row = np.array([[*EXPECTED["features"].values()]], np.float32)
    probs, _ = load_run(STORED / "run")._network(torch.from_numpy(row))
    assert probs[0].tolist() == pytest.approx([*EXPECTED["concepts"].values()], abs=1e-4)


def test_a_bundle_answers_as_it_did_and_its_state_keeps_the_gaps():
    model, state = ConceptModel(STORED / "bundle"), (STORED / "state-with-gaps.bin").read_bytes()
    corrected = model.intervene(state, {"fever": False}, mode="as-trained")

    concepts = model.predict(features=EXPECTED["features"]).concepts
    assert concepts == pytest.approx(EXPECTED["concepts"], abs=1e-4)
    assert corrected.probabilities == pytest.approx(EXPECTED["without_fever"], abs=1e-4)
    assert corrected.missing == ("coughs",)


def test_a_bundle_scales_deep_pictures_as_it_did():
    answer = ConceptModel(STORED / "deep-pictures").predict(np.full((4, 4, 3), 1700, np.uint16))
    assert answer.concepts == pytest.approx(EXPECTED["concepts_of_grey_1700"], abs=1e-4)
