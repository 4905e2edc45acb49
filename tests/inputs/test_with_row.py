"""An image, a text or a signal together with a row, under every task."""

import csv
import shutil

import numpy as np
import pytest

from conceptserve_evaluate import evaluate
from conceptserve_export import adapt, export
from conceptserve_runtime import ConceptError, ConceptModel, Schema
from conceptserve_runtime._decision import Engine
from conceptserve_train import Datasets, TrainConfig, load_run, train
from tests.support.inputs import NOTE, SIDE, input_bundle, small_convolutions, write_labels


@pytest.fixture(scope="module")
def built():
    return input_bundle("image+row")


@pytest.fixture(scope="module")
def model(built):
    return ConceptModel(built.bundle)


def test_it_reads_both_the_picture_and_the_row(built, model):
    assert "input-with-row" in model.schema.requires
    assert evaluate(built.bundle, built.data).concept_auc > 0.95
    old = model.predict(**built.given)
    young = model.predict(built.given["image"], features={"age": 30, "ward": "east"})
    assert (old.label, young.label) == ("ill", "well")
    assert min(old.concepts["spot"], young.concepts["spot"]) > 0.5


def test_a_part_that_is_missing_is_named(built, model):
    with pytest.raises(ConceptError, match="was not given features") as raised:
        model.predict(built.given["image"])
    assert (raised.value.reason, raised.value.field) == ("WRONG_INPUT_KIND", "features")
    with pytest.raises(ConceptError, match="was not given an image"):
        model.predict(features=built.given["features"])


def test_the_row_keeps_its_gaps_and_ranges(built, model):
    def answer(age, ward="west"):
        return model.predict(built.given["image"], features={"age": age, "ward": ward})

    assert (answer(None).missing, answer(None).refer) == (("age",), False)
    assert answer(70, None).label == "ill"
    far = model.intervene(answer(125), {"spot": True})
    assert (far.out_of_range, far.refer_reasons) == (("age",), ("out_of_range",))
    with pytest.raises(ConceptError, match="at most 130"):
        answer(131)


def test_the_picture_keeps_its_guard_and_heat_maps(built, model):
    row, engine = built.given["features"], Engine(built.bundle)
    assert "novelty" in model.schema.extras
    assert model.predict(np.full((SIDE, SIDE, 3), (0, 255, 0), np.uint8), features=row).shifted
    prepared = engine.prepare(built.given["image"].read_bytes(), row)
    assert engine.heat_maps(prepared).concepts[model.schema.concepts.index("spot")].argmax() == 0
    assert engine.input.preview(prepared).pixels.shape == (SIDE, SIDE, 3)


def test_a_changed_row_is_changed_data(built, tmp_path):
    data, run = (shutil.copytree(path, tmp_path / path.name) for path in (built.data, built.run))
    config = load_run(run, backbone=small_convolutions())._record.config
    train(data, run, config, backbone=small_convolutions())
    table = (data / "labels.csv").read_text()
    (data / "labels.csv").write_text(table.replace(",east,", ",west,", 1))
    with pytest.raises(ConceptError, match="different training inputs"):
        train(data, run, config, backbone=small_convolutions())


def test_what_cannot_take_a_pair_says_so(built, tmp_path):
    with pytest.raises(ConceptError, match="`adapt` does not work for a model of an image with"):
        adapt(built.bundle, built.data, tmp_path / "adapted")
    data = Datasets(schema=Schema.from_names(["a", "b"], ["c"]), train=[], val=[])
    for config in (TrainConfig(input="text"), TrainConfig(input="image", features=("age",))):
        with pytest.raises(ConceptError, match="Datasets hold images or rows"):
            train(data, tmp_path / "run", config)


def relabelled(kind, task, folder):
    """That kind's data with a column `dose`, and a label that adds it to the first concept."""
    source = input_bundle(kind).data
    with (source / "labels.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):
        first, row["dose"] = int(list(row.values())[-2]), number % 3
        findings = ";".join(["first"] * first + ["dosed"] * (row["dose"] > 0)) or "none"
        row["label"] = findings if task == "multi-label" else 3 * first + row["dose"]
        for column in {"image", "signal"} & row.keys():
            row[column] = source / row[column]
    return write_labels(folder, rows)


def trained(kind, task, folder, **settings):
    usual = {"input": kind.removesuffix("+row"), "task": task, "features": ("dose",)}
    usual |= {"family": "cem", "epochs": 15, "batch_size": 8, "learning_rate": 0.01}
    own = small_convolutions() if kind == "image+row" else None
    if own:
        usual |= {"image_size": SIDE, "ignore": ("age", "ward")}
    elif kind == "text":
        usual["backbone"] = str(input_bundle(kind).run.with_name("encoder"))
    data = relabelled(kind, task, folder / "data")
    return train(data, folder / "run", TrainConfig(**usual | settings), backbone=own)


def test_a_frozen_text_with_a_row_gives_a_number(tmp_path):
    run = trained("text", "number", tmp_path, freeze_backbone=True)
    bundle = export(run, tmp_path / "bundle").path
    low, high = (ConceptModel(bundle).predict(text=NOTE, features={"dose": d}) for d in (0, 2))
    assert high.value - low.value > 1
    engine = Engine(bundle)
    assert len(engine.heat_maps(engine.prepare(None, {"dose": 1}, text="a fever")).spans) == 2


def test_a_picture_with_a_row_gives_several_labels_in_int8(built, tmp_path):
    run = trained("image+row", "multi-label", tmp_path)
    model = ConceptModel(export(run, tmp_path / "bundle", precision="int8").path)
    answers = (model.predict(built.given["image"], features={"dose": d}) for d in (0, 2))
    assert [set(answer.labels) for answer in answers] == [{"first"}, {"first", "dosed"}]
    assert "heat_maps" in model.schema.extras


def test_a_signal_with_a_row_learns_a_grade(tmp_path):
    run = trained("signal", "grade", tmp_path, epochs=30)
    assert (
        load_run(run.path).metrics["validation"]["task_accuracy"] > 0.5
    )  # A third without the row.
