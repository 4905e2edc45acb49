"""The label is `a AND b`. Each method must find those two, and none of c, d and e."""

import json

import pytest

from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_studies._analyze._analyze import analyze
from conceptserve_train import TrainConfig, train
from tests.support.training import FEATURES, formula_folder

pytestmark = pytest.mark.slow


def bundle_of(folder, **settings):
    data = formula_folder(folder / "data", lambda a, b, *_: a and b, rows=2000)
    config = TrainConfig(
        features=FEATURES, hidden_layers=(32,), epochs=10, batch_size=64, **settings
    )
    return export(train(data, folder / "run", config), folder / "bundle").path, data


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    bundle, data = bundle_of(folder, family="cbm", learning_rate=0.01)
    return analyze(bundle, data, folder / "audit.html", "test", 1000)


@pytest.mark.parametrize("method", ["tcav", "car", "cace"])
def test_it_finds_the_planted_dependence_and_no_other(analysis, method):
    found = {(f.concept, f.label, f.effect > 0) for f in getattr(analysis, method)}
    supporting = {(concept, "holds", True) for concept in "ab"}
    assert supporting <= found <= supporting | {(concept, "fails", False) for concept in "ab"}


def test_the_concepts_are_complete_and_two_share_the_credit(analysis):
    assert analysis.completeness == pytest.approx(1, abs=0.05)
    assert analysis.needed_groups == ["a", "b"]
    gained = analysis.completeness - analysis.completeness_of_none
    assert sum(analysis.concept_shap.values()) == pytest.approx(gained)


def test_the_command_says_when_a_needed_concept_is_missing(run_command, tmp_path):
    bundle, data = bundle_of(tmp_path, ignore=("b",), learning_rate=0.01)
    result = run_command("analyze", bundle, data, "--out", tmp_path / "audit.html")

    assert "are not enough" in result.out
    assert "are not enough" in (tmp_path / "audit.html").read_text()
    alone = evaluate(bundle, data, mode="corrections-only").curve[-1].accuracy
    model = evaluate(bundle, data).task_accuracy
    completeness = json.loads((tmp_path / "audit.json").read_text())["completeness"]
    assert completeness == pytest.approx((alone - 1 / 2) / (model - 1 / 2))
