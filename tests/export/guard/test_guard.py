"""What export learns about flagged inputs and about corrections, and what the guard then does."""

import json

import numpy as np
import pytest

from conceptserve_evaluate._answers._answering import Encoded
from conceptserve_export import export
from conceptserve_export._guard._tuning import choose_flagged_reliability
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision._engine import UNCORRECTED, Engine
from conceptserve_runtime._decision._guard import MOST_RELIABLE
from conceptserve_train import TrainConfig, train
from tests.support.training import WARD_FEATURES, WARD_PATIENT, ward_folder

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("corrections", [{}, {"shock": True}, {"shock": True, "renal": True}])
def test_an_extreme_value_is_flagged_and_keeps_its_risk(ward_bundle, corrections):
    model = ConceptModel(ward_bundle)
    sick = model.predict(features=WARD_PATIENT, corrections=corrections)
    sicker = model.predict(features=WARD_PATIENT | {"creatinine": 40}, corrections=corrections)
    assert (sick.shifted, sicker.shifted) == (False, True)
    assert sicker.probabilities["died"] > sick.probabilities["died"] - 0.05 > 0.7


@pytest.mark.parametrize(
    ("right", "wrong", "least", "most"),
    [(0, 0, 0.9, 1), (36, 4, 0.9, 1), (100, 100, 0, 0.25), (140, 60, 0.4, 0.7)],
)
def test_a_flag_lowers_trust_as_far_as_flagged_inputs_were_answered_badly(
    ward_bundle, right, wrong, least, most
):
    engine = Engine(ward_bundle, "cpu")
    (encoded,) = engine.encode([engine.prepare(None, WARD_PATIENT)])
    count = right + wrong + 1
    encodings = {name: np.tile(values, (count, 1)) for name, values in encoded.outputs.items()}
    encodings["shift_score"][:-1] = 5
    # The model is sure of each class in turn.
    answers = np.arange(count) % 2
    encodings[UNCORRECTED] = np.float32([[0.9, 0.1], [0.1, 0.9]])[answers]
    labels = np.where(np.arange(count) < right, answers, 1 - answers)

    split = Encoded(encodings, labels, np.zeros((count, 2), np.float32))
    assert least <= choose_flagged_reliability(engine, [split]) <= most


def test_the_bundle_keeps_what_export_found(ward_bundle):
    manifest = json.loads((ward_bundle / "manifest.json").read_text())
    assert 0.9 <= manifest["flagged_reliability"] <= MOST_RELIABLE


def test_corrections_that_help_get_no_warning(table_run, tmp_path):
    effect = export(table_run, tmp_path / "bundle").corrections
    assert effect.corrected["guarded"]["all"] >= effect.uncorrected
    assert effect.warnings == ()


def test_export_says_loudly_when_corrections_hurt(run_command, ward_run, tmp_path, caplog):
    """In the data that export is given, `shock` and `renal` mean the opposite."""
    rows = [line.split(",") for line in (ward_run._record.data / "labels.csv").read_text().split()]
    for row in rows[1:]:
        row[2:4] = [str(1 - int(cell)) for cell in row[2:4]]
    (tmp_path / "labels.csv").write_text("\n".join(map(",".join, rows)))

    result = run_command("export", ward_run.path, "--out", tmp_path / "b", "--data", tmp_path)
    assert result.code == 0
    assert "corrections hurt this model. In the mode as-trained" in result.err + caplog.text
    assert "Heed the WARNING" in result.out


def test_export_says_when_there_are_too_few_labels_to_tell(tmp_path):
    data = ward_folder(tmp_path / "data", rows=1000, labelled=0.05)
    run = train(data, tmp_path / "run", TrainConfig(features=WARD_FEATURES, epochs=1))
    assert "too few to show" in export(run, tmp_path / "bundle").corrections.warnings[-1]
