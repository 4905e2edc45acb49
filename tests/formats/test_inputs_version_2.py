"""Bundles and runs of format 2 for a text, a signal, and a row beside them. Never remake them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Recording
from conceptserve_train import load_run

STORED = Path(__file__).parent / "inputs-v2"
TIME = np.arange(800)[:, None] / 200
SPOT = np.full((16, 16, 3), 60, np.uint8)
SPOT[1:6, 1:6] = 220
GIVEN = {
    "notes": {"text": "Fever at night,\r\n" + "the café was calm. " * 9, "features": {"age": 50}},
    "traces": {"signal": 0.2 * np.sin(2 * np.pi * TIME * [3, 15, 1]), "rate": 200},
    "scans": {"image": SPOT, "features": {"age": 70, "ward": None}},
}


def expected(name):
    return json.loads((STORED / "expected.json").read_text())[name]


@pytest.mark.parametrize("name", GIVEN)
def test_a_bundle_answers_as_it_did(name):
    answer, then = ConceptModel(STORED / f"{name}.zip").predict(**GIVEN[name]), expected(name)
    assert answer.probabilities == pytest.approx(then["probabilities"], abs=1e-4)
    assert answer.shift_score == pytest.approx(then["shift_score"], abs=0.02)
    assert (answer.truncated, list(answer.missing)) == (then["truncated"], then["missing"])


def test_a_state_still_says_that_its_text_was_cut():
    state = (STORED / "state-truncated.bin").read_bytes()
    answer = ConceptModel(STORED / "notes.zip").intervene(state, {})
    assert answer.truncated
    assert answer.probabilities == pytest.approx(expected("notes")["probabilities"], abs=1e-4)


@pytest.mark.parametrize(("name", "folder"), [("notes", "text-run"), ("traces", "signal-run")])
def test_a_run_opens_with_no_download_and_answers_as_its_bundle_did(name, folder):
    run, given = load_run(STORED / folder), dict(GIVEN[name])
    if "signal" in given:
        given = {"signal": Recording.of(given["signal"], given["rate"])}
    array = Engine(STORED / f"{name}.zip").prepare(**given).array[None]
    parts = [torch.tensor(part.copy()) for part in run._input.split(array).values()]
    concepts = run._network(parts if len(parts) > 1 else parts[0])[0][0].tolist()
    assert concepts == pytest.approx(list(expected(name)["concepts"].values()), abs=1e-4)
