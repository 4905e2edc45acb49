"""Zipped bundles of format 2 with thresholds, ranges, novelty and heat maps. Never remake them."""

import json
from pathlib import Path

import numpy as np
import pytest

from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision import Engine
from conceptserve_train import load_run

STORED = Path(__file__).parent / "signed-off-v2"
EXPECTED = json.loads((STORED / "expected.json").read_text())
PATIENT = {"creatinine": 1.0, "pressure": 400, "lactate": 3, "ward": "north"}
SPOT = np.full((8, 8, 3), 30, np.uint8)
SPOT[4:, :4, 0] = 210


@pytest.mark.parametrize(
    ("name", "given", "state"),
    [
        ("risk", {"features": PATIENT}, "state-out-of-range.bin"),
        ("spots", {"image": SPOT}, "state-with-novelty.bin"),
    ],
)
def test_a_bundle_and_its_state_decide_and_refer_as_they_did(name, given, state):
    model, expected = ConceptModel(STORED / f"{name}.zip"), EXPECTED[name]
    for answer in (model.predict(**given), model.intervene((STORED / state).read_bytes(), {})):
        assert answer.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
        assert answer.shift_score == pytest.approx(expected["shift_score"], rel=0.01)
        assert answer.decision == expected["decision"]
        assert list(answer.refer_reasons) == expected["refer_reasons"]
        assert list(answer.out_of_range) == expected["out_of_range"]


def test_a_run_and_its_bundle_keep_their_ranges():
    assert load_run(STORED / "run")._record.ranges["creatinine"].max == 100
    with pytest.raises(ConceptError, match="at most 100 mg/dL"):
        ConceptModel(STORED / "risk.zip").predict(features=PATIENT | {"creatinine": 101})


def test_a_bundle_keeps_its_heat_maps():
    engine = Engine(STORED / "spots.zip")
    assert engine.heat_maps(engine.prepare(SPOT)).concepts[0].argmax() == 2
