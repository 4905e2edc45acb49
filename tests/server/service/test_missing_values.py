"""A table with gaps, from training to a corrected answer over gRPC."""

import json
import math

import pytest

from conceptserve import Client, ConceptServeError
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_train import TrainConfig, train
from tests.support.servers import PATIENCE_S, model_infer, server_process
from tests.support.training import WARD_FEATURES, WARD_PATIENT

pytestmark = pytest.mark.slow

WITH_GAPS = WARD_PATIENT | {"lactate": None, "ward": None}


@pytest.fixture(scope="module")
def ward_server(ward_bundle):
    with server_process(ward_bundle) as running:
        yield running


@pytest.fixture
def ward(ward_server):
    with Client(ward_server.address) as client:
        yield client


@pytest.mark.parametrize("gap", ["", "NA", "N/A", "NaN", math.nan])
def test_every_gap_gives_one_answer_that_lists_it(ward, gap):
    expected = ward.predict(features=WITH_GAPS)
    answer = ward.predict(features=WARD_PATIENT | {"lactate": gap, "ward": ""})
    assert answer.missing == ("lactate", "ward")
    assert answer.probabilities == pytest.approx(expected.probabilities)


def test_every_later_reply_lists_the_gaps_too(ward, ward_server):
    first, whole = ward.predict_batch([WITH_GAPS, WARD_PATIENT])
    with ward.stream() as stream:
        streamed = stream.intervene(first.state, {"shock": False}).result(PATIENCE_S)
    inferred = model_infer(ward_server.address, "features", json.dumps(WITH_GAPS).encode())

    assert "missing_values" in ward.get_model().capabilities
    assert whole.missing == ()
    assert ward.intervene(first, {"shock": False}).missing == ("lactate", "ward")
    assert streamed.missing == ("lactate", "ward")
    assert json.loads(inferred.parameters["missing"].string_param) == ["lactate", "ward"]


def test_the_model_learns_from_what_was_not_measured(ward):
    usual = WARD_PATIENT | {"creatinine": 1.5, "pressure": 80, "lactate": 2.8}  # Lactate's mean.
    ordered, not_ordered = ward.predict_batch([usual, usual | {"lactate": None}])
    assert ordered.probabilities["died"] > not_ordered.probabilities["died"] + 0.15


@pytest.mark.parametrize(
    ("name", "reason"), [(None, "MISSING_FEATURE"), ("lactat", "UNKNOWN_FEATURE")]
)
def test_a_name_that_is_left_out_or_misspelt_is_no_gap(ward, name, reason):
    row = {key: value for key, value in WARD_PATIENT.items() if key != "lactate"}
    with pytest.raises(ConceptServeError, match="lactate") as refusal:
        ward.predict(features=row | ({name: None} if name else {}))
    assert refusal.value.reason == reason


def test_the_command_says_what_was_missing(run_command, ward_bundle, tmp_path):
    (tmp_path / "rows.csv").write_text("creatinine,pressure,lactate,ward\n1,80,NA,north\n")
    command = ("predict", tmp_path / "rows.csv", "--bundle", ward_bundle)
    assert "Missing, and imputed by the model: lactate" in run_command(*command).out
    assert json.loads(run_command(*command, "--json").out)["missing"] == ["lactate"]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_imputes_alike(ward_run, ward_bundle, tmp_path, precision):
    lower = export(ward_run, tmp_path / "bundle", precision=precision).path
    expected, answer = (ConceptModel(b).predict(features=WITH_GAPS) for b in (ward_bundle, lower))
    assert answer.probabilities == pytest.approx(expected.probabilities, abs=0.05)


def test_a_family_that_reads_the_columns_itself_takes_gaps(ward_run, tmp_path):
    data, config = (
        ward_run._record.data,
        TrainConfig(family="tabcbm", features=WARD_FEATURES, epochs=2),
    )
    bundle = export(train(data, tmp_path / "run", config), tmp_path / "bundle").path
    assert ConceptModel(bundle).predict(features=WITH_GAPS).missing == ("lactate", "ward")
    assert evaluate(bundle, data).samples == 500
