"""What every family must do, from training to answering through a bundle."""

import numpy as np
import onnx
import pytest
import torch

from conceptserve_dataio import read_data_for
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._decision._engine import Engine
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._families._registry import FAMILIES
from tests.support.families import VARIANTS
from tests.support.tools import ROOT
from tests.support.training import FEATURES
from tests.support.unlabelled import UNLABELLED, unlabelled_model

# A quick run trains only the default family.
NAMES = [
    pytest.param(name, marks=[pytest.mark.slow] * (name != "mixcem"))
    for name in VARIANTS | UNLABELLED
]
ROW = {"x0": 110_000, "x1": 0, "x2": 1, "x3": 0, "x4": 0}


@pytest.fixture(scope="module", params=NAMES)
def way(request):
    return request.param


@pytest.fixture(scope="module")
def run(way, table_data, tmp_path_factory):
    if way in UNLABELLED:
        return load_run(unlabelled_model(way).run)
    family, options = VARIANTS[way]
    settings = {"hidden_layers": (32,), "epochs": 8, "batch_size": 64, "learning_rate": 0.02}
    config = TrainConfig(family=family, options=options, features=FEATURES, **settings)
    return train(table_data, tmp_path_factory.mktemp("run"), config)


@pytest.fixture(scope="module")
def bundle(way, run, tmp_path_factory):
    if way in UNLABELLED:
        return unlabelled_model(way).bundle
    # From disk, and export refuses a bundle whose logits are not PyTorch's.
    return export(run.path, tmp_path_factory.mktemp("bundle") / "model").path


@pytest.fixture(scope="module")
def data(run):
    return read_data_for(run._record.data, run._record.task, run._record.feature_names)


@pytest.fixture(scope="module")
def feed(run, bundle, data):
    inputs = data.take(range(7)).load_inputs(run._input)
    encoded, random = Engine(bundle).graphs.encode(inputs), np.random.default_rng(0)
    mask, values = random.random((2, *encoded["concept_probs"].shape), np.float32)
    return {name: encoded[name] for name in ("concept_probs", "context")} | {
        "mask": mask.round(),
        "values": values,
    }


def test_every_family_is_tested():
    tested = {family for family, _ in VARIANTS.values()}
    assert tested.union(settings["family"] for settings in UNLABELLED.values()) == {*FAMILIES}


def test_it_learns_the_task_and_its_concepts_and_corrections_do_no_harm(run, bundle):
    result = evaluate(bundle, run._record.data, mode="as-trained")
    assert result.task_accuracy > 0.88
    assert result.concept_auc is None if run._record.config.discover else result.concept_auc > 0.95
    assert result.curve[-1].accuracy >= result.task_accuracy


def test_the_stored_run_is_the_trained_one(run, data):
    stored = load_run(run.path)._network
    inputs = torch.tensor((val := data.split("val")).load_inputs(run._input))
    torch.testing.assert_close(stored(inputs), run._network(inputs))
    logits = stored.family.uncorrected_logits(stored.neck(stored.backbone(inputs)))
    accuracy = (logits.argmax(dim=1).numpy() == val.labels).mean()
    assert accuracy == pytest.approx(run.metrics["validation"]["task_accuracy"])


def test_a_row_has_the_same_answer_alone_in_a_batch_and_again(bundle, feed):
    graphs = Engine(bundle).graphs
    together = graphs.head(feed)
    alone = graphs.head({name: values[3:4] for name, values in feed.items()})

    np.testing.assert_array_equal(graphs.head(feed)["logits"], together["logits"])
    np.testing.assert_allclose(alone["logits"][0], together["logits"][3], atol=1e-4)
    for graph in ("encoder.onnx", "head.onnx"):
        onnx.checker.check_model(bundle / graph)


def test_values_count_only_under_the_mask(bundle, feed):
    graphs, corrected = Engine(bundle).graphs, feed["mask"] == 1
    outputs = graphs.head(feed)
    other = graphs.head(feed | {"values": np.where(corrected, feed["values"], 1 - feed["values"])})

    np.testing.assert_array_equal(other["logits"], outputs["logits"])
    np.testing.assert_allclose(outputs["concepts"][corrected], feed["values"][corrected], atol=1e-6)


def test_a_fully_corrected_answer_reads_the_input_only_by_a_declared_side_channel(
    run, bundle, feed
):
    family, manual = run._record.config.family, (ROOT / "docs/families.md").read_text()
    declared = manual.split("## Side channels")[1].split("\n## ")[0]
    graphs, ones = Engine(bundle).graphs, np.ones_like(feed["mask"])
    logits = graphs.head(feed | {"mask": ones, "values": feed["values"][[0] * 7].round()})["logits"]

    rows = [line for line in declared.splitlines() if line.startswith("|")]
    is_declared = any(f"`{family}`" in row.split("|")[1] for row in rows)
    assert (np.ptp(logits, axis=0).max() > 1e-3) == is_declared


def test_no_correction_gives_the_prediction_and_the_deciding_one_changes_it(way, bundle, data):
    model = ConceptModel(bundle)
    first = model.predict(data.images[0]) if data.images else model.predict(features=ROW)
    assert first.label == (data.schema.classes[data.labels[0]] if data.images else "b")
    assert model.intervene(first, {}).probabilities == first.probabilities
    if way in UNLABELLED:
        flipped = ({name: p < 0.5} for name, p in first.concepts.items())
        assert any(model.intervene(first, each).label != first.label for each in flipped)
    else:
        tall = model.intervene(first, {"shape": "tall"})
        assert tall.probabilities["c"] > first.probabilities["c"]


def test_contributions_and_bypass_add_up_to_the_logits(run, bundle, feed):
    graphs = Engine(bundle).graphs
    has_contributions = "contributions" in graphs.manifest.extras
    assert has_contributions == (run._network.family.bottleneck_weights() is not None)
    if has_contributions:
        parts = graphs.head(
            feed | {"explain": np.array(True)}, ["logits", "contributions", "bypass"]
        )
        constant = parts["logits"] - parts["contributions"].sum(axis=1) - parts["bypass"]
        np.testing.assert_allclose(constant, constant[[0] * 7], atol=2e-3)
        assert np.abs(parts["contributions"]).max() > 0.1
        assert graphs.head(feed, ["contributions"])["contributions"].shape == (
            0,
            feed["mask"].shape[1],
            3,
        )
