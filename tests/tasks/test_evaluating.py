"""Each task's figures, model card and diff, against what the model answers row by row."""

import json
from functools import cache

import numpy as np
import pytest
from sklearn import metrics

from conceptserve_dataio import read_data_for
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_train import train
from tests.support.tasks import FEATURES, FINDINGS, GRADES, KINDS, task_bundle, task_config


@cache
def measured(kind):
    """The evaluation, the test split, and the model's own answer for each of its rows."""
    built = task_bundle(kind)
    model = ConceptModel(built.bundle)
    test = read_data_for(built.data, model.schema, FEATURES).split("test")
    answers = [model.predict(features=dict(zip(FEATURES, r, strict=True))) for r in test.features]
    return evaluate(built.bundle, built.data), test, answers


def test_kappa_is_cohens_with_quadratic_weights():
    result, test, answers = measured("grade")
    said = [GRADES.index(answer.label) for answer in answers]
    kappa = metrics.cohen_kappa_score(test.labels, said, weights="quadratic")
    assert result.kappa == pytest.approx(kappa)
    assert result.intervals["kappa"][0] < kappa < result.intervals["kappa"][1]
    assert result.corrected["kappa"] > kappa + 0.1
    assert (result.f1, result.r2, result.coverage) == (None, None, None)


def test_f1_is_the_mean_over_the_labels():
    result, test, answers = measured("multi-label")
    said = [[name in answer.labels for name in FINDINGS] for answer in answers]
    probs = [list(answer.probabilities.values()) for answer in answers]
    assert result.f1 == pytest.approx(metrics.f1_score(test.labels, said, average="macro"))
    assert result.task_accuracy == pytest.approx(metrics.accuracy_score(test.labels, said))
    assert result.task_auc == pytest.approx(metrics.roc_auc_score(test.labels, probs), abs=1e-3)
    assert result.corrected["f1"] > 0.97 > result.f1


def test_a_number_is_scored_and_its_interval_covers_with_and_without_corrections():
    result, test, answers = measured("number")
    values, (low, high) = [a.value for a in answers], np.float32([a.interval for a in answers]).T
    assert result.r2 == pytest.approx(metrics.r2_score(test.labels, values), abs=1e-5)
    assert result.task_accuracy == pytest.approx(result.r2)
    assert result.coverage == pytest.approx(np.mean((low <= test.labels) & (test.labels <= high)))
    assert 0.85 < result.coverage < 0.96
    assert result.corrected["coverage"] > 0.85
    assert result.corrected["r2"] > 0.9 > result.r2
    assert result.corrected["interval_width"] < 0.8 * result.interval_width


def test_a_measured_concept_is_scored_in_its_unit_and_has_no_auc():
    result, test, answers = measured("measured")
    truth, said = test.concepts[:, 2], [answer.concepts["pressure"] for answer in answers]
    figures = result.measured["pressure"]
    assert figures.mean_absolute_error == pytest.approx(np.abs(truth - said).mean(), abs=1e-3)
    assert figures.r2 == pytest.approx(metrics.r2_score(truth, said), abs=1e-4)
    assert (figures.unit, result.concepts["pressure"]) == ("mmHg", None)
    assert result.corrected["task_auc"] > result.task_auc + 0.03


@pytest.mark.parametrize(
    ("kind", "says"),
    [
        ("grade", ["more than one grade off", "kappa", "5 grades"]),
        ("number", ["How far off is it?", "Linear regression", "mmHg"]),
        ("multi-label", ["findings that are not there", "mean F1", "Gradient boosting"]),
        ("measured", ["Measured concept", "mmHg"]),
    ],
)
def test_the_command_reports_each_task_in_its_own_words(tmp_path, run_command, kind, says):
    built, card = task_bundle(kind), tmp_path / "card.html"
    done = run_command("evaluate", built.bundle, built.data, "--by", "dark", "--report", card)
    assert (done.code, "None" in done.out, "nan" in done.out) == (0, False, False)
    assert [words for words in says if words not in card.read_text()] == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        ("--limit", 1, "--by", "x0"),
        ("--limit", 40, "--policy", "oracle", "--expert", "noisy:0.2", "--leakage"),
        ("--limit", 40, "--policy", "ectp", "--expert", "fixes-mistakes"),
    ],
)
def test_every_option_gives_plain_json(run_command, kind, options):
    built = task_bundle(kind)
    done = run_command("evaluate", built.bundle, built.data, "--json", *options)
    assert json.loads(done.out)["samples"] == options[1]


@pytest.mark.parametrize(("kind", "worse"), [("number", "further"), ("multi-label", "wrong")])
def test_diff_finds_a_worse_model_and_none_in_the_same(tmp_path, run_command, kind, worse):
    built = task_bundle(kind)
    config = task_config(kind, epochs=1, learning_rate=1e-4)
    poor = export(train(built.data, tmp_path / "run", config), tmp_path / "poor").path
    limit = ("--max-accuracy-drop", 0.05)

    same = run_command("diff", built.bundle, built.bundle, built.data, *limit, "--json")
    assert (same.code, json.loads(same.out)["changed"]) == (0, [])
    assert json.loads(same.out)["new_accuracy"] == pytest.approx(measured(kind)[0].task_accuracy)
    fallen = run_command("diff", built.bundle, poor, built.data, *limit)
    assert (fallen.code, f"now {worse}" in fallen.out) == (1, True)
    other = run_command("diff", built.bundle, task_bundle("grade").bundle, built.data)
    assert f"has the task {kind}" in other.err
