import json
import re
import shutil

import pytest

from conceptserve_evaluate import evaluate
from conceptserve_runtime._onnx._graphs import Graphs
from conceptserve_studies._compare._compare import _model_spec, compare
from conceptserve_train import TrainConfig
from tests.support.training import TINY_BACKBONE

pytestmark = pytest.mark.slow

SHIFT = "salt-pepper:0.9"


@pytest.fixture(scope="module")
def compared(image_run, image_data, tmp_path_factory):
    import torch

    folder = tmp_path_factory.mktemp("compare")
    data = shutil.copytree(image_data, folder / "<b>cells & $x^$")
    torch.save(image_run._network.backbone.net.state_dict(), folder / "backbone.pt")
    settings = {"weights": folder / "backbone.pt", "freeze_backbone": True, "epochs": 20}
    families = {"mixcem": {"search": {"learning_rate": [1e-7, 0.02]}}, "black-box": {}}
    config = TrainConfig(**TINY_BACKBONE, **settings)
    result = compare(data, folder / "r.html", config, families=families, seeds=2, shifts=[SHIFT])
    return folder, result


def test_the_report_stands_alone_with_a_verdict_and_its_plots(compared):
    page = (compared[0] / "r.html").read_text()
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 4
    assert re.search(r"mixcem</td>\s*<td class=\"(good|partial|bad)\">", page)
    assert page.index("Use mixcem.") < page.index("<h2>")
    assert "&lt;b&gt;cells &amp;" in page
    assert "<b>" not in page


def test_each_model_has_its_cost_beside_its_accuracy(compared):
    folder, result = compared
    cost = json.loads((folder / "r.json").read_text())["entries"][0]["cost"]
    assert (cost["precision"], cost["predict_ms"]) == ("fp32", result.entries[0].cost.predict_ms)
    assert min(cost["predict_ms"], cost["intervene_ms"]) > 0
    assert f"<td>{cost['predict_ms']:.3g}</td>" in (folder / "r.html").read_text()


def test_a_student_takes_its_teachers_family_and_not_the_shared_settings(image_run):
    shared = TrainConfig(freeze_backbone=True, backbone="timm/resnet50", seed=3)
    spec = _model_spec("light", {"teacher": image_run.path}, shared, {"concept_weight": [1, 2]})
    (config,) = spec.candidates
    assert (config.family, config.freeze_backbone, config.seed) == ("mixcem", False, 3)
    assert "mobilenet" in config.backbone


def test_the_search_picks_the_setting_that_learns(compared):
    figures = json.loads((compared[0] / "r.json").read_text())
    assert figures["entries"][0]["chosen"] == {"learning_rate": 0.02}
    assert [trial["seed"] for trial in figures["entries"][0]["trials"]] == [0, 1]


def test_a_shared_search_is_every_familys_but_leaves_the_black_box_without_concepts():
    grid = {"concept_weight": ["1", "10"], "feature_dropout": [0.1, 0.5]}

    def searched(name, **own):
        spec = _model_spec(name, own, TrainConfig(), grid)
        return [tuple(spec.searched_values(each).values()) for each in spec.candidates]

    assert searched("cem") == searched("scbm") == [(1, 0.1), (1, 0.5), (10, 0.1), (10, 0.5)]
    assert searched("black-box") == [(0.1,), (0.5,)]
    assert searched("cbm", search={"concept_weight": [3]}) == [(3, 0.1), (3, 0.5)]


@pytest.mark.parametrize("mode", ["as-trained", "guarded"])
def test_its_figures_are_those_that_evaluate_gives_for_the_bundle(compared, image_data, mode):
    folder, result = compared
    bundle = folder / "r-models/bundles/mixcem-1"
    direct = evaluate(bundle, image_data, shift=SHIFT, mode=mode, seed=1)
    reported = getattr(result.entries[0].trials[1].conditions[SHIFT], mode.replace("-", "_"))
    assert reported == pytest.approx([point.accuracy for point in direct.curve])


def test_evaluate_sees_a_shift_and_encodes_each_input_once_for_it(
    compared, image_data, monkeypatch
):
    bundle = compared[0] / "r-models/bundles/mixcem-0"
    clean = evaluate(bundle, image_data)
    rows, encode = [], Graphs.encode
    monkeypatch.setattr(Graphs, "encode", lambda self, x: rows.append(len(x)) or encode(self, x))
    shifted = evaluate(bundle, image_data, shift=SHIFT)

    assert sum(rows[1:]) == shifted.samples  # After the self-test.
    assert shifted.task_accuracy < clean.task_accuracy
    assert clean.flagged < 0.3 < 0.9 < shifted.flagged
    assert shifted.curve[-1].accuracy == 1


def test_the_command_measures_leakage_against_a_second_folder(compared, image_data, run_command):
    bundle = compared[0] / "r-models/bundles/mixcem-0"

    def leakage(shift):
        result = run_command(
            "evaluate", bundle, image_data, "--shift", shift, "--leakage", "--json"
        )
        return json.loads(result.out)["leakage"]

    assert leakage(image_data)["bottleneck_shift"] == 0
    noisy = leakage(SHIFT)
    assert noisy["bottleneck_shift"] > noisy["bottleneck_shift_corrected"] > 0
    assert 0 <= noisy["oracle_impurity"] <= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--families", "cem,intcen"], "Did you mean 'intcem'?"),
        (["--shift", "fog"], "no shift 'fog'"),
        (["--search", "concept_wieght=1,5"], "Did you mean 'concept_weight'?"),
        (["--search", "concept_weight=1,much"], "concept_weight"),
        (["--search", "concept_weight="], "give each setting a list of values"),
    ],
)
def test_a_mistake_is_found_before_any_training(run_command, image_data, tmp_path, flags, message):
    result = run_command("compare", image_data, "--out", tmp_path / "r.html", *flags)
    assert message in result.err
    assert not list(tmp_path.iterdir())
