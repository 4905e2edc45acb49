"""Files as format version 1 wrote them. Every release must open them: never regenerate them."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import torch

from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._bundle import read_manifest
from conceptserve_runtime._decision._state import unpack_state
from conceptserve_server._stores._audit_file import append, read_verified
from conceptserve_server._stores._memory import Memory
from conceptserve_train import load_run

STORED = Path(__file__).parent / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
STATE = (STORED / "state.bin").read_bytes()


def test_a_run_gives_the_concepts_that_it_gave():
    probs, _ = load_run(STORED / "run")._network(torch.tensor([[*EXPECTED["features"].values()]]))
    assert probs[0].tolist() == pytest.approx([*EXPECTED["concepts"].values()], abs=1e-4)


def test_a_bundle_answers_as_it_did_and_accepts_its_state():
    model = ConceptModel(STORED / "bundle")
    corrected = model.intervene(STATE, {"fever": False}, mode="as-trained")

    concepts = model.predict(features=EXPECTED["features"]).concepts
    assert concepts == pytest.approx(EXPECTED["concepts"], abs=1e-4)
    assert corrected.probabilities == pytest.approx(EXPECTED["without_fever"], abs=1e-4)
    assert model.intervene(STATE, {}).mode == "guarded"


@pytest.mark.parametrize("gap", [None, "", "NA", float("nan")])
def test_a_bundle_still_refuses_gaps(gap):
    with pytest.raises(ConceptError, match="'coughs' has no value") as refusal:
        ConceptModel(STORED / "bundle").predict(features={"temperature": 0.6, "coughs": gap})
    assert refusal.value.reason == "INVALID_FEATURE_VALUE"


def test_an_extreme_row_is_flagged_and_confirming_a_belief_keeps_it():
    model, row = ConceptModel(STORED / "bundle"), {"temperature": 30, "coughs": 30}
    own = model.predict(features=row, mode="as-trained")
    beliefs = {name: p > 0.5 for name, p in own.concepts.items()}
    assert own.shifted
    assert model.predict(features=row).probabilities == own.probabilities
    confirmed = model.predict(features=row, corrections=beliefs).probabilities
    assert confirmed == pytest.approx(own.probabilities, abs=0.05)


def test_a_memory_recalls_its_entry(tmp_path):
    with closing(Memory(Path(shutil.copy(STORED / "memory.sqlite", tmp_path)))) as memory:
        (entry,) = memory.recall(unpack_state(STATE), 0.99)
    assert entry.corrections == {"fever": False}


def test_an_audit_log_verifies_and_takes_further_records(tmp_path):
    log = Path(shutil.copy(STORED / "audit.jsonl", tmp_path))
    append(log, [{"event": "start"}], None)
    records = list(read_verified(log, None))
    assert [each["event"] for each in records] == ["start", "predict", "intervene", "start"]
    assert records[2]["corrections"] == {"fever": False}


def test_a_bundle_has_the_digest_that_its_audit_log_recorded():
    recorded = {each.get("model_digest") for each in read_verified(STORED / "audit.jsonl", None)}
    assert recorded == {None, read_manifest(STORED / "bundle").digest}
