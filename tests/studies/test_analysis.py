"""The label is `a AND b`. Each method must find those two, and none of c, d and e."""

import json

import numpy as np
import pytest

from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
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


def twins_folder(folder):
    """Sets of three rows with the same noise: a row, one with `a` flipped, and one with c and d."""
    random, rows = np.random.default_rng(1), []
    for twin in range(150):
        bits, noise = random.integers(0, 2, 5), 0.1 * random.standard_normal(5)
        for flips in ([0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 1, 1, 0]):
            own = bits ^ flips
            label, split = "holds" if own[0] and own[1] else "fails", ("test", "train")[twin % 2]
            rows.append([label, split, twin, *own, *(own + noise).round(4)])
    folder.mkdir()
    lines = [["label", "split", "twin", *"abcde", *FEATURES], *rows]
    (folder / "labels.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    return folder, rows


def test_cace_sees_the_side_channel_that_a_correction_misses(run_command, tmp_path):
    bundle, _ = bundle_of(tmp_path, family="hybrid-cbm", learning_rate=0.01)
    data, rows = twins_folder(tmp_path / "twins")
    result = run_command("analyze", bundle, data, "--out", tmp_path / "a.html", "--pairs", "twin")
    found = json.loads((tmp_path / "a.json").read_text())

    model, changes = ConceptModel(bundle), []
    for pair in zip(rows[::6], rows[1::6], strict=True):
        lacking, having = (
            model.predict(features=dict(zip(FEATURES, row[-5:], strict=True))).probabilities
            for row in sorted(pair, key=lambda row: row[3])
        )
        changes.append(having["holds"] - lacking["holds"])
    (effect,) = found["paired_cace"]
    assert (effect["concept"], effect["pairs"]) == ("a", 75)
    assert effect["effects"]["holds"] == pytest.approx(np.mean(changes), abs=1e-4)
    assert effect["size"] > 0.4 > 0.1 > found["cace_size"]["a"]
    assert f"a: {np.mean(changes):+.2f} for holds" in result.out
    assert f"{np.mean(changes):+.2f}" in (tmp_path / "a.html").read_text()
    assert "no pair" in run_command("analyze", bundle, data, "--out", tmp_path, "--pairs", "x0").err
