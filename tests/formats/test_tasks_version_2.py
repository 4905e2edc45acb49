"""Bundles of a grade, several labels, and a number with a measured concept. Never remake them."""

import json
from pathlib import Path

import pytest
import torch

from conceptserve_runtime import ConceptModel
from conceptserve_train import load_run

STORED = Path(__file__).parent / "tasks-v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
ROW = {"x0": 0.9, "x1": 0.1, "x2": 0.3}


@pytest.mark.parametrize("task", EXPECTED)
def test_a_bundle_answers_as_it_did(task):
    model, expected = ConceptModel(STORED / f"{task}.zip"), EXPECTED[task]
    answer = model.predict(features=ROW, corrections=expected["corrections"])
    assert answer.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
    assert answer.concepts == pytest.approx(expected["concepts"], abs=1e-4)
    assert (model.schema.task, list(answer.labels)) == (task, expected["labels"])


def test_a_state_gives_the_number_and_the_interval_that_it_did():
    model, expected = ConceptModel(STORED / "number.zip"), EXPECTED["number"]
    answer = model.intervene((STORED / "state.bin").read_bytes(), {"pressure": "150 mmHg"})
    assert answer.value == pytest.approx(expected["value"], abs=1e-3)
    assert answer.interval == pytest.approx(expected["interval"], abs=1e-3)


def test_a_run_keeps_its_scales_and_answers_as_its_bundle_does():
    run, model = load_run(STORED / "run"), ConceptModel(STORED / "number.zip")
    assert run._record.task.measured["pressure"].values == model.schema.measured["pressure"].values
    with torch.no_grad():
        p, context = run._network(torch.tensor([list(ROW.values())]))
        ones = torch.ones_like(p)
        probs = run._network.family.head(p, context, ones, ones)["logits"].softmax(dim=1)
    said = {"big": True, "dark": True, "pressure": model.schema.measured["pressure"].highest}
    answer = model.predict(features=ROW, corrections=said, mode="as-trained")
    assert probs[0].tolist() == pytest.approx(list(answer.probabilities.values()), abs=1e-4)
