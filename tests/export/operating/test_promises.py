"""`export --sensitivity` and `--max-error`, and rows outside their ranges, as a user meets them."""

import json
import shutil

import numpy as np
import pytest

from conceptserve_dataio import read_data_for
from conceptserve_evaluate._answers import EvalSet, encode, reader_for
from conceptserve_export import export
from conceptserve_export._operating import Promises, keep_promises
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision import Engine
from conceptserve_train import TrainConfig, train
from tests.support.training import WARD_FEATURES, WARD_PATIENT, ward_folder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def patients(ward_bundle, tmp_path_factory):
    """Rows that neither training nor export has seen: the first 2,500 are the run's own."""
    manifest = Engine(ward_bundle, "cpu").manifest
    folder = ward_folder(tmp_path_factory.mktemp("new"), rows=4500)
    data = read_data_for(folder, manifest, manifest.feature_names).take(range(2500, 4500))
    rows = [dict(zip(manifest.feature_names, row, strict=True)) for row in data.features.tolist()]
    truth = [dict(zip(manifest.concepts, row, strict=True)) for row in data.concepts.tolist()]
    return rows, truth, np.array(manifest.classes)[data.labels]


@pytest.fixture(scope="module")
def validation(ward_run, ward_bundle):
    engine = Engine(ward_bundle, "cpu")
    folder = ward_run.path.with_name("data")
    return engine, encode(engine, EvalSet.clean(reader_for(engine.manifest), folder, "val", None))


def test_the_threshold_finds_the_deaths_with_and_without_corrections(
    ward_run, patients, run_command, tmp_path
):
    out = tmp_path / "risk.zip"
    done = run_command("export", ward_run.path, "--out", out, "--sensitivity", "died = 95%")
    assert done.code == 0, done.err
    assert "sensitivity for died" in done.out
    model, (rows, truth, labels) = ConceptModel(out), patients
    assert model.name == "risk"
    (cut,) = model.schema.thresholds
    assert "thresholds" in model.schema.requires

    first = [model.predict(features=row) for row in rows]
    for answers in (first, list(map(model.intervene, first, truth))):
        risks = np.array([answer.probabilities["died"] for answer in answers])
        decided = np.array([answer.decision == "died" for answer in answers])
        assert (decided == (risks >= cut.threshold)).all()
        assert [a.label for a in answers] == np.where(risks > 0.5, "died", "survived").tolist()
        assert decided[labels == "died"].mean() > 0.93 > (risks > 0.5)[labels == "died"].mean()
        assert (~decided[labels == "survived"]).mean() > 0.25


def test_the_answers_that_are_not_referred_stay_within_the_error(ward_run, patients, tmp_path):
    model = ConceptModel(export(ward_run, tmp_path / "risk", max_error=0.12).path)
    rows, _, labels = patients
    answers = [model.predict(features=row) for row in rows]
    is_wrong = np.array([answer.decision for answer in answers]) != labels
    referred = np.array([answer.refer for answer in answers])
    assert is_wrong[~referred].mean() < 0.13 < 0.17 < is_wrong.mean()
    assert referred.mean() < 0.7
    least = model.schema.referral.least_probability
    for answer in answers:
        assert ("uncertain" in answer.refer_reasons) == (max(answer.probabilities.values()) < least)


def test_without_settings_the_decision_is_the_label(ward_bundle):
    answer = ConceptModel(ward_bundle).predict(features=WARD_PATIENT)
    assert (answer.decision, answer.refer, answer.refer_reasons) == (answer.label, False, ())


def test_a_value_far_outside_refers_by_name_even_after_a_correction(ward_bundle):
    model = ConceptModel(ward_bundle)
    first = model.predict(features=WARD_PATIENT | {"creatinine": -0.2, "lactate": None})
    for answer in (first, model.intervene(first.state, {"shock": True})):
        assert answer.refer
        assert "out_of_range" in answer.refer_reasons
        assert (answer.out_of_range, answer.missing) == (("creatinine",), ("lactate",))


@pytest.mark.parametrize(
    ("rows", "promises", "reason", "said"),
    [
        (12, Promises({"died": 0.95}), "VALIDATION_TOO_SMALL", "such cases, and that needs 32"),
        (12, Promises({}, 0.1), "VALIDATION_TOO_SMALL", "it has 12 samples.* 22 accepted"),
        (500, Promises({}, 0.001), "(VALIDATION_TOO_SMALL|PROMISE_UNREACHABLE)", "230. accepted"),
    ],
)
def test_a_promise_that_the_data_cannot_support_is_refused(
    validation, rows, promises, reason, said
):
    engine, val = validation
    with pytest.raises(ConceptError, match=said) as refusal:
        keep_promises(engine, val.take(np.arange(rows)), promises)
    assert refusal.value.reason in reason


def test_a_few_cases_too_few_give_a_threshold_and_a_warning(validation):
    engine, val = validation
    died = val.labels == engine.manifest.classes.index("died")
    rows = np.concatenate([np.flatnonzero(died)[:10], np.flatnonzero(~died)])
    manifest, report = keep_promises(engine, val.take(rows), Promises({"died": 0.9}))
    assert manifest.thresholds[0].confidence == pytest.approx(1 - 0.9**10, abs=1e-4)
    assert report.figures["sensitivity for died"] == [1, 1, 1]
    assert "It has 10 such cases, and that needs 16" in report.warnings[0]


def test_two_thresholds_each_find_their_class(table_run, tmp_path):
    exported = export(table_run, tmp_path / "two", sensitivity={"a": 0.95, "c": 0.8})
    figures = exported.decisions.figures
    assert min(figures["sensitivity for a"]) > 0.95
    assert min(figures["sensitivity for c"]) > 0.8


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--sensitivity", "dead=0.9"], "no class 'dead'. Did you mean 'died'?"),
        (["--sensitivity", "died=90"], "above 0 and below 1"),
        (["--sensitivity", "0.9"], "CLASS=RATE"),
        (["--sensitivity", "died=high"], "a rate such as"),
        (["--sensitivity", "died=0.9", "--sensitivity", "survived=0,9"], "Every class"),
        (["--max-error", "0"], "above 0 and below 1"),
        (["--max-error", "nan"], "above 0 and below 1"),
    ],
)
def test_a_wrong_setting_is_named(ward_run, run_command, tmp_path, flags, said):
    done = run_command("export", ward_run.path, "--out", tmp_path / "out", *flags)
    assert done.code
    assert said in done.err
    assert not (tmp_path / "out").exists()


def test_ranges_can_be_added_to_a_finished_run_and_refuse_a_row(ward_run, tmp_path):
    (ranges := tmp_path / "ranges.csv").write_text(
        "Feature;Min;Max;Unit\nCreatinine;0,1;30;mg/dL\npressure;;250;\n"
    )
    config = TrainConfig(
        features=WARD_FEATURES, epochs=8, hidden_layers=(32,), learning_rate=0.01, ranges=ranges
    )
    folder = shutil.copytree(ward_run.path, tmp_path / "run")
    train(ward_run.path.with_name("data"), folder, config)
    ranges.unlink()
    model = ConceptModel(export(folder, tmp_path / "ward").path)

    assert "allowed-ranges" in json.loads((tmp_path / "ward/manifest.json").read_text())["requires"]
    assert model.predict(features=WARD_PATIENT | {"creatinine": 30}).out_of_range == ("creatinine",)
    assert not model.predict(features=WARD_PATIENT | {"creatinine": None}).out_of_range
    with pytest.raises(ConceptError, match=r"'creatinine' must be at most 30 mg/dL, not 265"):
        model.predict(features=WARD_PATIENT | {"creatinine": 265})
    with pytest.raises(ConceptError, match=r"at least 0\.1") as refusal:
        model.predict(features=WARD_PATIENT | {"creatinine": "-5"})
    assert refusal.value.reason == "FEATURE_OUT_OF_RANGE"
