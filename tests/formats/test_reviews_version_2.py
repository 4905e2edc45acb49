"""A state with a case id, and audit records with `received` and `frame`. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest

from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision._state import pack_state, unpack_state
from conceptserve_server._stores._audit_file import append, read_verified

FIRST, SECOND = Path(__file__).parent / "v1", Path(__file__).parent / "v2"


def test_a_state_keeps_its_case_id_and_its_answer():
    state = (SECOND / "state.bin").read_bytes()
    corrected = ConceptModel(FIRST / "bundle").intervene(state, {"fever": False}, mode="as-trained")

    expected = json.loads((FIRST / "expected.json").read_text())["without_fever"]
    assert corrected.probabilities == pytest.approx(expected, abs=1e-4)
    assert unpack_state(state).case_id == "Ward 3/é"


def test_a_state_with_no_case_id_is_written_as_version_1_wrote_it():
    state = (FIRST / "state.bin").read_bytes()
    assert pack_state(unpack_state(state)) == state


def test_logs_of_both_kinds_export_together_and_take_further_records(run_command, tmp_path):
    log = Path(shutil.copy(SECOND / "audit.jsonl", tmp_path))
    append(log, [{"event": "start"}], None)
    # The set that was sent first was answered last.
    certain = [record.get("certain") for record in read_verified(log, None)]
    assert certain == [None, {}, {"fever": "no"}, {"fever": "yes"}, None]

    header, *rows = run_command("audit", "export", log, FIRST / "audit.jsonl").out.splitlines()
    assert header == "image,label,subject,fever"
    assert [row.partition(",")[2] for row in rows] == ["well,A,no", "well,Ward 3/é,no"]


def test_a_log_that_replaced_a_deleted_one_and_changed_its_key_opens():
    log, keys = SECOND / "audit-two-keys.jsonl", "the {} key of the sample".format
    records = list(read_verified(log, keys("new").encode(), keys("old").encode()))
    assert [each["event"] for each in records] == ["new_log", "predict", "intervene"]
    assert (records[0]["earlier_log"], records[2]["certain"]) == ("deleted", {"fever": "yes"})
