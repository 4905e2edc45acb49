"""`evaluate`'s figures, against scikit-learn on the answers that single requests get."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from conceptserve_evaluate import evaluate
from conceptserve_evaluate._answers import Decided
from conceptserve_evaluate._measures import group_figures, wilson
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision import ClassTask
from tests.support.clinic import write_rows


def expected_figures(pairs):
    died = [row["label"] == "died" for row, _ in pairs]
    said = [answer.decision == "died" for _, answer in pairs]
    risks = [answer.probabilities["died"] for _, answer in pairs]
    return {
        "samples": len(pairs),
        "task_accuracy": np.mean([row["label"] == answer.label for row, answer in pairs]),
        "task_auc": metrics.roc_auc_score(died, risks),
        "referred": np.mean([answer.refer for _, answer in pairs]),
        "accepted_error": np.mean([r["label"] != a.decision for r, a in pairs if not a.refer]),
    }, {
        "sensitivity": metrics.recall_score(died, said),
        "specificity": metrics.recall_score(died, said, pos_label=False),
        "precision": metrics.precision_score(died, said),
        "missed_not_referred": sum(
            r["label"] == "died" != a.decision and not a.refer for r, a in pairs
        ),
    }


def assert_figures(found, pairs):
    overall, of_died = expected_figures(pairs)
    assert {name: found[name] for name in overall} == pytest.approx(overall)
    assert {name: found["decisions"]["died"][name] for name in of_died} == pytest.approx(of_died)


def test_the_json_has_the_figures_of_single_requests(clinic, run_command):
    flags = ("--by", "site", "--by", "ward", "--by", "age", "--json")
    found = json.loads(run_command("evaluate", clinic.bundle, clinic.data, *flags).out)

    answers = [answer for _, answer in clinic.tested]
    assert any(answer.decision != answer.label for answer in answers)
    assert_figures(found, clinic.tested)
    for column, value in [("site", "west"), ("ward", "north")]:
        pairs = [pair for pair in clinic.tested if pair[0][column] == value]
        assert_figures(found["subgroups"][column][value], pairs)
    for reason in ("uncertain", "out_of_range"):
        share = np.mean([reason in answer.refer_reasons for answer in answers])
        assert found["refer_reasons"][reason] == pytest.approx(share) != 0
    small = {value: group["small"] for value, group in found["subgroups"]["site"].items()}
    assert small == {"<b>east</b>": False, "west": False, "(empty)": True}
    assert [len(found["subgroups"]["age"]), found["max_error"]] == [4, 0.2]


def test_precision_and_recall(clinic):
    died = [row["label"] == "died" for row, _ in clinic.tested]
    risks = [answer.probabilities["died"] for _, answer in clinic.tested]
    curve = evaluate(clinic.bundle, clinic.data).precision_recall["died"]
    least = min(risk for risk, dead in zip(risks, died, strict=True) if dead)

    assert curve.average_precision == pytest.approx(metrics.average_precision_score(died, risks))
    assert curve.recall[-1] == 1
    assert curve.precision[-1] == pytest.approx(sum(died) / sum(risk >= least for risk in risks))


def test_corrected_decisions_are_those_of_intervene(clinic):
    model, result = ConceptModel(clinic.bundle), evaluate(clinic.bundle, clinic.data)
    decisions = [
        model.intervene(answer, {name: bool(row[name]) for name in ("shock", "coma")}).decision
        for row, answer in clinic.tested
        if row["label"] == "died"
    ]
    assert result.decisions_corrected["died"].missed == decisions.count("survived")
    assert result.decisions_corrected != result.decisions


def test_a_folder_with_labels_alone_is_measured_whole(clinic, tmp_path, run_command):
    rows = [row for row, _ in clinic.tested]
    write_rows(tmp_path / "labels.csv", rows, without=("split", "shock", "coma"))
    found = json.loads(run_command("evaluate", clinic.bundle, tmp_path, "--json").out)

    assert_figures(found, clinic.tested)
    assert (found["concept_auc"], found["decisions_corrected"]) == (None, None)
    assert "corrected" not in run_command("evaluate", clinic.bundle, tmp_path).out.lower()
    with pytest.raises(ConceptError, match="needs concept labels"):
        evaluate(clinic.bundle, tmp_path, leakage=True)


def test_one_absent_concept_column_is_still_a_mistake(clinic, tmp_path):
    write_rows(tmp_path / "labels.csv", clinic.rows, without=("coma",))
    with pytest.raises(ConceptError, match="no column 'coma'"):
        evaluate(clinic.bundle, tmp_path)


def test_the_auc_of_several_classes_is_the_mean_of_those_that_occur():
    random = np.random.default_rng(0)
    labels, probs = random.integers(0, 3, 200), random.dirichlet(np.ones(4), 200)
    decided = Decided(ClassTask("abcd"), labels, probs, probs.argmax(1), {"none": labels < 0})
    figures = group_figures(decided, 0)
    each = [metrics.roc_auc_score(labels == label, probs[:, label]) for label in range(3)]

    assert figures.task_auc == pytest.approx(np.mean(each))
    assert figures.intervals["task_auc"][0] < figures.task_auc < figures.intervals["task_auc"][1]
    assert figures.decisions["d"].sensitivity is None
    assert group_figures(decided.take(np.flatnonzero(labels == 0)), 0).task_auc is None


@settings(derandomize=True, max_examples=50)
@given(st.integers(0, 300), st.integers(1, 300))
def test_the_interval_of_a_rate_is_wilsons(count, total):
    count = min(count, total)
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert wilson(count, total) == pytest.approx(tuple(expected))
