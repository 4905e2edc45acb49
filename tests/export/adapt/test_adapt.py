"""`adapt` helps at a new site, and leaves the training site alone."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from conceptserve_evaluate import evaluate
from conceptserve_export import adapt, export
from conceptserve_export._adapt._fitting import Cases
from conceptserve_export._adapt._pictures import PictureMatch, picture_matches
from conceptserve_export._graphs import Colours
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision import Engine
from tests.support.tools import ROOT
from tests.support.training import FEATURES, image_folder, table_folder

pytestmark = pytest.mark.slow


def rewritten(folder, change):
    """Applies `change` to each row's position and cells. A row for which it gives None goes."""
    with (folder / "labels.csv").open() as file:
        rows = list(filter(None, map(change, range(10**6), csv.DictReader(file))))
    with (folder / "labels.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder


def thirty_confirmed(at, row):
    return row | {"split": "train" if at < 30 else "test"}


@pytest.fixture(scope="module")
def cells(image_run, tmp_path_factory):
    return export(image_run, tmp_path_factory.mktemp("bundles") / "cells").path


@pytest.fixture(scope="module")
def other_lab(tmp_path_factory):
    """A pale stain under a red lamp, with labels and no concepts."""
    folder = image_folder(tmp_path_factory.mktemp("lab"), 130)
    for path in folder.glob("images/*"):
        Image.fromarray(np.uint8(0.4 * np.asarray(Image.open(path)) + (140, 100, 20))).save(path)
    return rewritten(
        folder, lambda at, r: thirty_confirmed(at, {k: r[k] for k in ("image", "label")})
    )


def test_thirty_labels_fit_a_model_of_images_to_another_laboratory(
    cells, other_lab, image_data, run_command, tmp_path
):
    done = run_command("adapt", cells, other_lab, "--out", out := tmp_path / "adapted.zip")
    assert done.code == 0, done.err
    assert "On 30 cases, by 5-fold cross-validation" in done.out
    before, after = (evaluate(bundle, other_lab) for bundle in (cells, out))
    assert before.task_accuracy < 0.7 < 0.95 < after.task_accuracy
    assert after.referred < 0.4 < 0.75 < before.referred
    assert evaluate(out, image_data).task_accuracy >= evaluate(cells, image_data).task_accuracy

    engine, model = Engine(out, "cpu"), ConceptModel(out)
    assert engine.heat_maps(engine.prepare((other_lab / "images/0.png").read_bytes())).classes.any()
    first = model.predict(other_lab / "images/0.png")
    for red, blue, label in ((0, 0, "none"), (1, 1, "both")):
        assert model.intervene(first, {"red": red, "blue": blue}).label == label


@pytest.fixture(scope="module")
def patients(table_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundles") / "patients"
    return export(table_run, out, sensitivity={"c": 0.9}).path


def other_hospital(folder, column, by):
    def change(at, row):
        return row | {column: float(row[column]) + by, "split": "train" if at < 60 else "test"}

    return rewritten(table_folder(folder, 400), change)


def test_a_table_model_is_fitted_to_one_hospital_after_another(patients, table_data, tmp_path):
    sites = other_hospital(tmp_path / "a", "x4", 3), other_hospital(tmp_path / "b", "x2", 3)
    first = adapt(patients, sites[0], tmp_path / "1")
    second = adapt(first.path, sites[1], tmp_path / "2")
    assert first.figures["accuracy"][1] > first.figures["accuracy"][0] + 0.15
    assert first.figures["sensitivity for c"][0] > 0.9
    assert "promise nothing" in first.warnings[-1]

    for site, least_gain in ((sites[0], 0.15), (sites[1], 0.1), (table_data, -0.02)):
        before, after = (evaluate(bundle, site) for bundle in (patients, second.path))
        assert after.task_accuracy > before.task_accuracy + least_gain
        assert after.curve[-1].accuracy > after.task_accuracy


def test_the_report_is_not_fooled_by_labels_that_mean_nothing(patients, tmp_path):
    labels = np.random.default_rng(0).choice(list("abc"), 60)
    site = table_folder(tmp_path / "site", 60)
    rewritten(site, lambda at, row: {"label": labels[at]} | {name: row[name] for name in FEATURES})
    figures = adapt(patients, site, tmp_path / "out").figures
    assert figures["accuracy"][1] < 0.5
    assert figures["referred"][1] >= figures["referred"][0] - 0.02


def test_a_bundle_of_format_1_is_adapted(tmp_path):
    model = ConceptModel(old := ROOT / "tests/formats/v1/bundle")
    names, random = model.schema.feature_names, np.random.default_rng(0)
    rows = [dict(zip(names, random.random(len(names)).round(), strict=True)) for _ in range(20)]
    lines = [[*row.values(), model.predict(features=row).label] for row in rows]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[*names, "label"], *lines])
    adapted = ConceptModel(adapt(old, tmp_path, tmp_path / "out").path)
    assert [adapted.predict(features=row).label for row in rows] == [line[-1] for line in lines]


def test_a_subject_is_never_on_both_sides_of_a_fold():
    subjects = np.random.default_rng(0).integers(0, 20, 60)
    folds = list(Cases([], subjects, subjects, subjects).folds())
    assert sorted(np.concatenate([tested for _, tested in folds])) == list(range(60))
    assert all(not {*subjects[fitted]} & {*subjects[tested]} for fitted, tested in folds)


def test_what_cannot_be_adapted_is_refused(cells, other_lab, image_bundle, tmp_path):
    few = rewritten(
        shutil.copytree(other_lab, tmp_path / "few"), lambda at, row: row | {"subject": at % 4}
    )
    with pytest.raises(ConceptError, match="cases of 4 subjects"):
        adapt(cells, few, tmp_path / "out")
    with pytest.raises(ConceptError, match="has no guard"):
        adapt(image_bundle, other_lab, tmp_path / "out")
    with pytest.raises(ConceptError, match="kept as it is"):
        adapt(cells, other_lab, cells)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("zoom", [0.6, 1, 1.45])
def test_only_the_sites_pictures_get_the_colours_and_size_of_home(zoom):
    home = np.full((16, 40, 60, 3), (240, 220, 200), np.uint8)
    home[:, 10:30, 20:40] = (90, 40, 130)
    site = np.uint8(0.5 * home + 30)
    match = PictureMatch(Colours.of(site), Colours.of(home), zoom, (40, 60))
    ((kept, matched),) = match(torch.from_numpy(np.stack([home[0], site[0]])))
    assert (kept.numpy() == home[0]).all()
    assert matched[20, 30].tolist() == pytest.approx([90, 40, 130], abs=3)
    assert matched[20, 10].tolist() == pytest.approx([240, 220, 200], abs=3)
    assert int((matched[20, 10:50, 1] < 130).sum()) == pytest.approx(20 * zoom, abs=1.5)


def test_a_site_with_only_another_magnification_can_keep_its_colours():
    home, site = np.full((2, 16, 40, 40, 3), (240, 220, 200), np.uint8)
    home[:, 14:26, 14:26] = site[:, 10:30, 10:30] = (90, 40, 130)
    matches = picture_matches(Colours.of(site), Colours.of(home), (40, 40))
    results = np.int16([match(torch.from_numpy(site[:1]))[0].numpy() for match in matches])
    differences = np.abs(results - home[0]).reshape(len(matches), -1)
    assert (differences == 0).mean(axis=1).max() > 0.9
