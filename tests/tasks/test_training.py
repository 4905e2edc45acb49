"""Training and exporting each task, with the families that can and those that cannot."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import f1_score

from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import adapt, export
from conceptserve_export._operating._fitted import f1_threshold
from conceptserve_runtime import ConceptError, ConceptModel, Schema
from conceptserve_runtime._decision import NumberTask
from conceptserve_train import Datasets, TrainConfig, train
from conceptserve_train._families import families_for, learning_of
from tests.support.tasks import FEATURES, FINDINGS, KINDS, ROW, task_bundle, task_config

ABLE = ("mixcem", "cem", "cbm")
POINTS = NumberTask(["-3", "0", "0.5", "2", "40"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ABLE[1:])
def test_corrections_help_each_family_at_each_task(tmp_path, family, kind):
    run = train(task_bundle(kind).data, tmp_path / "run", task_config(kind, family=family))
    figures = run.metrics["validation"]
    assert figures["task_accuracy_all_corrected"] > max(0.8, figures["task_accuracy"] + 0.04)
    if (family, kind) in [("cbm", "number"), ("cem", "multi-label")]:  # Each way to a head's graph.
        model = ConceptModel(export(run, tmp_path / "bundle").path)
        answer = model.predict(
            features=ROW, corrections={"big": 1}, mode="as-trained", explain=True
        )
        parts = next(iter(answer.explanation.classes.values()))
        assert parts.contributions["big"] > 1


@pytest.mark.parametrize("family", sorted({*families_for("labels")} - {*ABLE}))
def test_another_family_refuses_by_name_before_it_trains(tmp_path, family):
    for kind, flag in [("grade", "--task grade"), ("measured", "--measured")]:
        with pytest.raises(ConceptError, match=f"'{family}' cannot train with {flag}.*mixcem"):
            train(task_bundle(kind).data, tmp_path / "run", task_config(kind, family=family))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kind", "required"),
    [
        ("grade", {"task-grade"}),
        ("number", {"task-number", "measured-concepts"}),
        ("multi-label", {"task-multi-label"}),
        ("measured", {"measured-concepts"}),
    ],
)
def test_a_bundle_says_what_an_older_server_would_get_wrong(kind, required):
    manifest = json.loads((task_bundle(kind).bundle / "manifest.json").read_text())
    assert required <= set(manifest["requires"])


def test_a_run_continues_with_its_task_and_scales(tmp_path):
    first = task_bundle("number")
    run = train(first.data, tmp_path / "run", TrainConfig(start_from=first.run, epochs=1))
    assert run._record.task.classes == ConceptModel(first.bundle).schema.classes
    assert run.metrics["validation"]["task_accuracy_all_corrected"] > 0.85
    with pytest.raises(ConceptError, match="`task` cannot be 'grade'"):
        train(first.data, tmp_path / "other", TrainConfig(start_from=first.run, task="grade"))


def test_each_label_has_a_threshold_and_one_can_be_set_for_sensitivity(tmp_path):
    model = task_bundle("multi-label")
    bundle = export(model.run, tmp_path / "b", sensitivity={"scar": 0.95}, max_error=0.2).path
    usual, promised = (evaluate(each, model.data) for each in (model.bundle, bundle))
    assert set(usual.thresholds) == set(promised.thresholds) == set(FINDINGS)
    assert usual.decisions["scar"].sensitivity < 0.9 < promised.decisions["scar"].sensitivity
    assert promised.accepted_error < min(0.27, 1 - promised.task_accuracy - 0.1)
    assert ConceptModel(bundle).predict(features=dict(ROW, x1=0.5)).refer_reasons == ("uncertain",)


def test_what_needs_classes_refuses_a_number_by_name(tmp_path, run_command):
    model = task_bundle("number")
    for options in ({"sensitivity": {"10": 0.9}}, {"max_error": 0.1}):
        with pytest.raises(ConceptError, match="trained with --task number"):
            export(model.run, tmp_path / "bundle", **options)
    with pytest.raises(ConceptError, match=r"`adapt`.*--task number"):
        adapt(model.bundle, model.data, tmp_path / "adapted")
    with pytest.raises(ConceptError, match="--class-weights"):
        train(model.data, tmp_path / "run", task_config("number", class_weights=True))
    report = ("--out", tmp_path / "report.html")
    assert "--task number" in run_command("analyze", model.bundle, model.data, *report).err
    assert "--task number" in run_command("compare", model.data, "--task", "number", *report).err


@pytest.mark.parametrize("kind", ["number", "multi-label"])
def test_datasets_train_as_their_folder_does(tmp_path, kind):
    config = task_config(kind, epochs=1)
    options = {"features": FEATURES, "task": config.task, "measured": config.measured}
    data = read_data(task_bundle(kind).data, **options)

    def items(name):
        split = data.split(name)
        names = (np.compress(row, FINDINGS).tolist() for row in split.labels)
        labels = split.labels if kind == "number" else names
        return list(zip(split.features, split.concepts, labels, strict=True))

    own = Datasets(schema=data.schema, train=items("train"), val=items("val"))
    plain = TrainConfig(**config.model_dump(exclude={"measured"}, exclude_unset=True))
    runs = train(own, tmp_path / "a", plain), train(task_bundle(kind).data, tmp_path / "b", config)
    assert runs[0].metrics["validation"] == pytest.approx(runs[1].metrics["validation"])


@pytest.mark.parametrize("inflation", [0, 2])
def test_a_threshold_comes_near_the_best_f1_even_if_the_model_overstates(inflation):
    random = np.random.default_rng(0)
    logits = random.normal(-2, 1.5, 4000)
    truth, probs = random.random(4000) < expit(logits), expit(logits + inflation)
    best = max(f1_score(truth, probs >= cut) for cut in np.linspace(0.05, 0.95, 19))
    assert f1_score(truth, probs >= f1_threshold(truth, probs)) > best - 0.03


def test_the_ordinal_loss_charges_more_for_a_further_miss():
    learning = learning_of(Schema.from_names("abcd", ["c"], task="grade"))
    losses = [learning.loss(4 * torch.eye(4)[[said]], torch.tensor([0])) for said in range(4)]
    assert losses[0] < losses[1] < losses[2] < losses[3]


@given(st.floats(-3, 40))
def test_a_number_is_the_mean_of_its_target(value):
    assert POINTS.labels(POINTS.targets(np.array([value]))) == pytest.approx([value], abs=1e-4)


@given(st.lists(st.floats(-30, 30), min_size=5, max_size=5), st.floats(0, 0.25))
def test_an_interval_holds_its_value_and_widens_as_its_tail_shrinks(logits, tail):
    probs = POINTS.link(np.float32([logits]))
    (wide,), (narrow,) = POINTS.intervals(probs, tail), POINTS.intervals(probs, 2 * tail)
    ends = [-3, wide[0], narrow[0], POINTS.labels(probs)[0], narrow[1], wide[1], 40]
    assert (np.diff(ends) > -1e-4).all()
