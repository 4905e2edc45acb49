"""`export --detect-mistakes` flags the inputs that are like the validation mistakes."""

import json
from dataclasses import replace

import numpy as np
import pandas
import pytest
import torch

from conceptserve_export import export
from conceptserve_export._guard import remember_mistakes
from conceptserve_runtime import ConceptError, ConceptModel, Schema
from conceptserve_runtime._decision import pack_state, unpack_state
from conceptserve_train import load_run
from conceptserve_train._families import CBM, Batch
from tests.support.doubt import row_of
from tests.support.tools import ROOT
from tests.support.training import _write

pytestmark = pytest.mark.slow
BLIND_SPOT = row_of(1, 1, "round")


def plain_family():
    """Its label, and its two concepts, are the signs of the features."""
    family = CBM(Schema.from_names("ab", "xy"), 2, CBM.Options()).requires_grad_(False)
    family.concept_layer.weight.copy_(torch.eye(2))
    family.label_layer.weight.copy_(torch.tensor([[0, 0], [2, 0]]))
    family.concept_layer.bias.zero_()
    family.label_layer.bias.copy_(torch.tensor([0, -1]))
    return family


def test_it_finds_unseen_mistakes_of_which_the_model_is_sure(models):
    report = json.loads((models / "mistakes.json").read_text())
    assert report["auc"] > 0.85 > 0.7 > report["confidence_auc"]
    assert f"holds the embeddings of {report['stored']} validation records" in report["text"]

    test = pandas.read_csv(models / "blind-spot/labels.csv").query("split == 'test'")
    answers = ConceptModel(models / "bundles/probcbm").predict(test)
    is_wrong = answers["label"] != answers["input_label"]
    assert answers["likely_mistake"][is_wrong].mean() > 0.65
    assert answers["likely_mistake"][~is_wrong].mean() < 0.1


def test_the_flag_reaches_callers_outlasts_a_correction_and_refers_nothing(
    client, served, run_command, tmp_path
):
    first = client.predict(features=BLIND_SPOT, model="probcbm")
    corrected = client.intervene(first, {"big": False})
    assert (first.likely_mistake, corrected.likely_mistake, first.refer) == (True, True, False)
    assert not client.predict(features=row_of(1, 0, "flat"), model="probcbm").likely_mistake
    table = _write(tmp_path, [BLIND_SPOT]) / "labels.csv"
    printed = run_command("predict", table, "--address", served.address, "--model", "probcbm")
    assert "Warning: The model got similar inputs wrong" in printed.out


def test_it_takes_the_state_of_a_bundle_that_does_not_detect_mistakes(models):
    model = ConceptModel(models / "bundles/probcbm")
    encoded = unpack_state((first := model.predict(features=BLIND_SPOT)).state)
    outputs = {name: row for name, row in encoded.outputs.items() if name != "mistake_score"}
    again = model.intervene(pack_state(replace(encoded, outputs=outputs)), {})
    assert (again.probabilities, again.likely_mistake) == (first.probabilities, False)


@pytest.mark.parametrize("has_concepts", [True, False])
def test_mistakes_that_fall_at_random_get_an_auc_of_chance(has_concepts):
    random = np.random.default_rng(0)
    h, embeddings = (torch.tensor(random.standard_normal((5000, n), np.float32)) for n in (2, 16))
    labels = ((h[:, 0] > 0) ^ torch.tensor(random.random(5000) < 0.3)).long()
    concepts = (h > 0).float() if has_concepts else h * torch.nan
    unit = torch.nn.functional.normalize(embeddings)
    report = remember_mistakes(plain_family(), Batch.of(h, concepts, labels), unit).report
    assert report.auc == pytest.approx(0.5, abs=0.04)
    assert report.stored == report.mistakes == 1000
    assert "hardly tells wrong labels from right ones" in report.warnings[0]


def test_mistakes_with_right_concepts_are_left_out_where_that_helps():
    h = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    in_spot, at_random = h[:, 1] > 1.3, torch.arange(2000) % 12 == 0
    labels, concepts = ((h[:, 0] > 0) ^ (in_spot | at_random)).long(), (h > 0) ^ in_spot[:, None]
    unit = torch.nn.functional.normalize(torch.cat([h, torch.ones(2000, 1)], dim=1))
    report = remember_mistakes(plain_family(), Batch.of(h, concepts.float(), labels), unit).report
    assert (report.concept_accuracy, report.stored) == (0, int(in_spot.sum()))
    assert not report.warnings


def test_too_few_mistakes_are_refused_and_nothing_is_written(models, run_command, tmp_path):
    out = tmp_path / "bundle"
    done = run_command("export", models / "runs/glancenet", "--out", out, "--detect-mistakes")
    assert done.code != 0
    assert "needs 20 wrong validation labels" in " ".join(done.err.split())
    assert not out.exists()


def test_a_task_with_no_wrong_class_is_refused(tmp_path):
    run = load_run(ROOT / "tests/formats/tasks-v2/run")
    with pytest.raises(ConceptError, match="--detect-mistakes needs one class for each sample"):
        export(run, tmp_path / "bundle", detect_mistakes=True)
