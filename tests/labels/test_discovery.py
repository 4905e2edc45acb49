"""Finding concepts with no labels, showing them, and naming them."""

import json
import os
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime import ConceptError
from conceptserve_studies._label import name_concepts, write_examples
from conceptserve_studies._label._places import places_of
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._backbones import FeatureMap, named_backbone
from tests.support.inputs import write_labels
from tests.support.training import FEATURES
from tests.support.unlabelled import unlabelled_model

pytestmark = pytest.mark.slow

SIDE, CELL = 32, 8
INKS = {"red": (250, 20, 20), "green": (20, 250, 20), "blue": (20, 20, 250), "white": (250,) * 3}


def cells_backbone():
    """Sees each of 4 by 4 cells alone, and then averages them."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 24, CELL, CELL), nn.ReLU(), nn.AdaptiveAvgPool2d(1))


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """Spots of four colours in random cells. The label is whether red and green differ."""
    folder, random, rows = tmp_path_factory.mktemp("spots"), np.random.default_rng(0), []
    for row in range(400):
        pixels, cells = random.integers(0, 30, (SIDE, SIDE, 3), np.uint8), random.permutation(16)
        has = dict(zip(INKS, random.integers(0, 2, 4), strict=True))
        for (name, ink), cell in zip(INKS.items(), cells, strict=False):
            top, left = (CELL * each for each in divmod(cell, 4))
            pixels[top : top + CELL, left : left + CELL] += np.uint8(
                has[name] * 0.8 * np.array(ink)
            )
        Image.fromarray(pixels).save(folder / f"{row}.png")
        label = "<b>odd</b>" if has["red"] != has["green"] else "even"
        rows.append({"image": f"{row}.png", "label": label, **has})
    return write_labels(folder, rows)


@pytest.fixture(scope="module")
def found(spots, tmp_path_factory):
    config = TrainConfig(discover=2, freeze_backbone=True, image_size=SIDE, epochs=3)
    return train(spots, tmp_path_factory.mktemp("found"), config, backbone=cells_backbone())


def test_it_finds_the_two_colours_that_decide_and_shows_where_they_are(found, spots):
    nearest = write_examples(found, spots)
    assert {name for name, _ in nearest.values()} == {"red", "green"}
    assert min(auc for _, auc in nearest.values()) > 0.98
    report = found.metrics["without_labels"]
    assert report["accuracy"] > 0.97

    data = read_data(spots)
    for at, (name, _) in enumerate(nearest.values()):
        shown = data.take(np.flatnonzero(data.concepts[:, data.schema.concept_index[name]])[:10])
        for path, box in zip(shown.images, places_of(found, shown, at), strict=True):
            middle = (SIDE * (box.left + box.width / 2), SIDE * (box.top + box.height / 2))
            assert np.argmax(Image.open(path).getpixel(middle)) == list(INKS).index(name)
    page = (found.path / "concepts.html").read_text()
    assert (page.count("<img"), page.count('class="place"')) == (24, 16)
    assert "<b>odd" not in page


def test_its_bundle_answers_alike_in_int8_too_and_is_measured_on_test_rows_only(
    found, spots, tmp_path
):
    reopened = load_run(found.path, backbone=cells_backbone())
    result = evaluate(export(reopened, tmp_path / "int8", precision="int8").path, spots)
    assert result.task_accuracy > 0.95
    assert result.samples < 100
    assert result.unchecked_concepts == ("discovered_1", "discovered_2")


def test_senn_shows_its_places_too(spots, tmp_path):
    table = pd.read_csv(spots / "labels.csv")
    # A drawn split would follow the paths, which differ in every run.
    split = np.where(table.index % 5, "train", "val")
    table = table.assign(label=table.red, split=split, image=[spots / p for p in table.image])
    table.to_csv(tmp_path / "labels.csv", index=False)
    config = TrainConfig(
        family="senn", discover=1, image_size=SIDE, epochs=12, learning_rate=0.02, augment="none"
    )
    run = train(tmp_path, tmp_path / "run", config, backbone=cells_backbone())
    ((name, auc),) = write_examples(run, tmp_path).values()
    assert (name.removeprefix("not "), auc > 0.95) == ("red", True)
    # Of the pictures with a spot: on the others, a concept that means "not red" can be flat.
    with_red = read_data(tmp_path, concepts=(), discover=1).take(np.flatnonzero(table.red)[:8])
    assert all(places_of(run, with_red, 0))


def test_senns_penalty_makes_the_concepts_carry_the_answer(table_data, tmp_path):
    model = unlabelled_model("senn")
    held = load_run(model.run)
    config = held._record.config
    free = train(
        table_data, tmp_path, config.model_copy(update={"options": {"robustness_weight": 0}})
    )
    rows = torch.tensor(read_data(table_data, features=FEATURES).split("test").features)

    @torch.no_grad()
    def unexplained(network):
        """How much of the change from row to row the concepts do not predict."""
        p, context = network(rows)
        logits = (
            network.family.predict(q, c, q, q)["logits"]
            for q, c in [(p, context), (p.roll(1, 0), context), (p.roll(1, 0), context.roll(1, 0))]
        )
        before, predicted, after = logits
        return (after - predicted).norm() / (after - before).norm()

    assert unexplained(held._network) < 0.3 * unexplained(free._network)


@pytest.mark.parametrize(
    ("name", "side", "grid"),
    [
        ("timm/test_resnet", 64, 2),
        ("timm/test_vit", 160, 10),
        ("torchvision/squeezenet1_1", 64, 3),
        ("timm/swin_tiny_patch4_window7_224", 224, 7),
    ],
)
def test_each_kind_of_backbone_has_its_map(name, side, grid):
    backbone = named_backbone(TrainConfig(backbone=name, image_size=side), with_weights=False)
    images = torch.zeros(2, side, side, 3, dtype=torch.uint8)
    places = FeatureMap(backbone, images)
    assert places.grid == [grid, grid]
    assert places(images).shape == (2, grid**2, places.channels)


def test_named_concepts_are_ordinary_ones_and_one_name_merges_two(found, spots, tmp_path):
    (names := tmp_path / "names.csv").write_text("Concept;Name\n1;bright\nDiscovered 2; Bright \n")
    assert name_concepts(found, spots, names, tmp_path / "out", None) == {
        "bright": ["discovered_1", "discovered_2"]
    }
    data = read_data(tmp_path / "out", concepts=["red", "green", "bright"])
    assert np.isnan(data.split("test").concepts[:, 2]).all()
    red, green, bright = data.split("train").concepts.T
    assert (bright == np.maximum(red, green)).mean() > 0.97


def test_the_commands_lead_from_discovery_to_a_model_with_checked_concepts(
    run_command, table_data, tmp_path
):
    run, named = tmp_path / "run", tmp_path / "named"
    quick = ("--features", ",".join(FEATURES), "--epochs", 4, "--learning-rate", 0.01)
    discover = ("train", table_data, "--out", run, "--discover", 3, *quick)
    first = run_command(*discover)
    assert re.search(r"completeness is [01]\.\d\d, and that of random directions", first.out)
    assert "x0 " in (run / "concepts.html").read_text()
    assert "names no concept" in run_command("data", "name", run, table_data, "--out", named).err

    (run / "names.csv").write_text(
        "concept,name\ndiscovered_1,one\ndiscovered_2,\ndiscovered_3,other\n"
    )
    assert run_command(*discover).code == 0
    assert run_command("data", "name", run, table_data, "--out", named).code == 0
    ordinary = run_command(
        "train", named, "--out", tmp_path / "next", "--ignore", "big,dark,shape", *quick
    )
    assert ordinary.code == 0, ordinary.err
    after = load_run(tmp_path / "next")
    assert (after._record.task.concepts, after._record.task.origins) == (("one", "other"), {})
    assert after.metrics["validation"]["concept_auc"] > 0.95

    # The names are of the model that was replaced, and must not be taken for the new one's.
    os.utime(run / "names.csv", (1000, 1000))
    assert run_command(*discover).code == 0
    assert "other" in (run / "names-1000.csv").read_text()
    assert "other" not in (run / "names.csv").read_text()
    again = run_command("train", table_data, "--from", run, "--out", tmp_path / "more")
    assert "fitted anew in each run" in again.err


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("discovered_3,a", "row 2, column 'concept': the run has no 'discovered_3'"),
        ("1,a\n1,b", "row 3, column 'concept': discovered_1 has an earlier row"),
        ("1,Red", "row 2, column 'name': 'Red' already has a meaning"),
        ("1,split", "'split' already has a meaning"),
    ],
)
def test_a_slip_in_the_names_writes_nothing(found, spots, tmp_path, rows, message):
    (tmp_path / "names.csv").write_text(f"concept,name\n{rows}\n")
    with pytest.raises(ConceptError, match=message):
        name_concepts(found, spots, tmp_path / "names.csv", tmp_path / "out", None)
    assert not (tmp_path / "out").exists()


def test_a_discovery_run_suggests_the_first_rows_to_label(run_command, tmp_path):
    model = unlabelled_model("discovery")
    table = pd.read_csv(model.data / "labels.csv", dtype=str).drop(columns=["big", "dark"])
    table.loc[400:, "shape"] = ""
    table.to_csv(tmp_path / "labels.csv", index=False)
    rows = json.loads(
        run_command("data", "suggest", model.run, tmp_path, "--count", 9, "--json").out
    )["rows"]
    assert len(rows) == 9
    assert min(rows) >= 400


def test_tabcbm_takes_the_flag_and_keeps_the_labelled_concepts(table_data, tmp_path):
    run = train(
        table_data, tmp_path, TrainConfig(family="tabcbm", discover=1, features=FEATURES, epochs=1)
    )
    assert run._record.task.concepts[::5] == ("big", "discovered_1")
