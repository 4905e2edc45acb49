"""Data with no concept columns: class folders, concepts by class, and what `data check` offers."""

import json
import os

import numpy as np
import pytest

from conceptserve_dataio import read_data
from conceptserve_runtime import ConceptError
from tests.support.inputs import signal_of, write_labels, write_wfdb
from tests.support.pictures import saved

BY_CLASS = "label,striped,size\ncat,yes,small\ntiger,yes,big\nlion,no,\n"


def class_folders(folder, parents=("cat", "lion", "tiger"), count=8):
    random = np.random.default_rng(0)
    for parent in parents:
        (folder / parent).mkdir(parents=True)
        for at in range(count):
            pixels = random.integers(0, 256, (8, 8, 3), np.uint8)
            (folder / parent / f"{at}.png").write_bytes(saved(pixels))
    return folder


def ways(run_command, folder, *flags):
    finished = run_command("data", "check", folder, "--json", *flags)
    assert finished.code == 0, finished.out
    return {way["name"] for way in json.loads(finished.out)["ways"] if way["open"]}


def test_class_folders_are_the_table_that_lists_them(tmp_path):
    folder = class_folders(tmp_path)
    found = read_data(folder, discover=1, stable_splits=True)
    paths = sorted(folder.glob("*/*.png"))
    write_labels(folder, [{"image": p.relative_to(folder), "label": p.parent.name} for p in paths])
    listed = read_data(folder, discover=1, stable_splits=True)

    assert found.schema.classes == ("cat", "lion", "tiger")
    assert found.images == listed.images == tuple(paths)
    assert found.labels.tolist() == [0] * 8 + [1] * 8 + [2] * 8
    assert found.split("test").images == listed.split("test").images


def test_a_systems_own_files_and_a_pictures_notes_are_no_rows(tmp_path):
    folder = class_folders(tmp_path, ("cat", "=lion, café", "__MACOSX/cat", ".trash", "cat/2021"))
    for name in (
        "cat/.DS_Store",
        "cat/._0.png",
        "cat/Thumbs.db",
        *(f"cat/{n}.txt" for n in range(30)),
    ):
        (folder / name).write_text("x")
    data = read_data(folder, discover=1)
    assert (data.input, data.schema.classes, len(data)) == ("image", ("=lion, café", "cat"), 24)
    assert all(path.is_file() for path in data.images)


def test_split_folders_state_the_splits(tmp_path):
    parents = [f"{split}/{name}" for split in ("Train", "valid", "test") for name in "ab"]
    data = read_data(class_folders(tmp_path, parents, 2), discover=1)
    assert {p.parts[-3] for p in data.split("val").images} == {"valid"}
    assert data.schema.classes == ("a", "b")

    class_folders(tmp_path, ["extra/a"])
    with pytest.raises(ConceptError, match=r"split folder 'Train', and beside it \['extra'\]"):
        read_data(tmp_path, discover=1)


def test_a_class_can_be_called_train_and_be_a_link(tmp_path):
    folder = class_folders(tmp_path / "data", ["train"])
    (folder / "car").symlink_to(class_folders(tmp_path, ["elsewhere"]) / "elsewhere")
    assert read_data(folder, discover=1).schema.classes == ("car", "train")


@pytest.mark.parametrize("parents", [["images"], ["train", "test"]])
def test_folders_that_are_no_classes_are_no_data(tmp_path, parents):
    with pytest.raises(ConceptError, match=r"no labels\.csv .* nor two or more class folders"):
        read_data(class_folders(tmp_path, parents))


def test_a_name_that_is_not_text_is_named(tmp_path):
    folder = class_folders(tmp_path)
    (folder / "cat/0.png").rename(folder / "cat" / os.fsdecode(b"caf\xe9.png"))
    with pytest.raises(ConceptError, match=r"caf.*Rename it"):
        read_data(folder, discover=1)


def test_texts_and_recordings_can_lie_in_class_folders(tmp_path):
    for name in ("ill", "well"):
        for kind in ("notes", "ecg"):
            (tmp_path / kind / name).mkdir(parents=True)
        (tmp_path / "notes" / name / "1.txt").write_text(f'Is "{name}",\nit says.', "utf-16")
        write_wfdb(tmp_path / "ecg" / name / "1", signal_of(1, 0))
    assert read_data(tmp_path / "notes", discover=1).texts[0] == 'Is "ill",\nit says.'
    assert [p.name for p in read_data(tmp_path / "ecg", discover=1).signals] == ["1.hea"] * 2

    (tmp_path / "notes/ill/2.txt").write_text(" \n")
    with pytest.raises(ConceptError, match=r"2\.txt is empty"):
        read_data(tmp_path / "notes", discover=1)


def test_check_says_which_ways_are_open(run_command, tmp_path):
    folder = class_folders(tmp_path / "pictures")
    assert ways(run_command, folder) == {"rules", "phrases", "discovery"}
    assert "open    `train --discover N`" in run_command("data", "check", folder).out
    (folder / "class_concepts.csv").write_text(BY_CLASS)
    assert ways(run_command, folder) == {"class labels", "rules", "phrases", "discovery"}

    rows = [
        {"x": at, "label": at % 3, "split": "train", "big": "01"[at % 2] * (at < 9)}
        for at in range(40)
    ]
    table = write_labels(tmp_path / "table", rows)
    assert ways(run_command, table, "--features", "x", "--ignore", "big") == {"rules", "discovery"}
    assert ways(run_command, table, "--features", "x", "--task", "grade") == {"row labels"}
    assert "25 are about the least" in run_command("data", "check", table, "--features", "x").out


def test_training_with_no_concepts_says_what_would_work(run_command, tmp_path):
    finished = run_command("train", class_folders(tmp_path / "data"), "--out", tmp_path / "run")
    assert finished.code == 1
    assert all(
        way in finished.err for way in ("class_concepts.csv", "--concept-texts", "--discover")
    )


@pytest.mark.parametrize(
    "text", [BY_CLASS, "\ufeffClass;Striped;size\r\nLION;0;\r\nCat;1;small\r\ntiger;1;big\r\n"]
)
def test_each_row_gets_its_classs_concepts(tmp_path, text):
    (class_folders(tmp_path, count=2) / "class_concepts.csv").write_text(text)
    data = read_data(tmp_path)
    assert data.schema.concepts[1:] == ("size::big", "size::small")
    expected = np.repeat([[1, 0, 1], [0, np.nan, np.nan], [1, 1, 0]], 2, axis=0)
    np.testing.assert_array_equal(data.concepts, expected)


def test_a_class_with_labels_of_its_own_rows_takes_none_from_the_class(tmp_path):
    said = [("cat", "no"), ("cat", ""), ("tiger", ""), ("lion", "")]
    write_labels(tmp_path, [{"x": 1, "label": name, "striped": own} for name, own in said])
    (tmp_path / "class_concepts.csv").write_text(BY_CLASS)
    np.testing.assert_array_equal(
        read_data(tmp_path, features=["x"]).concepts[:, 0], [0, np.nan, 1, 0]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tiger", "tigre", r"row 3, column 'label': the data has no class 'tigre'. Did you mean"),
        ("lion", "CAT", r"row 4, column 'label': 'CAT' has an earlier row"),
        ("cat,yes", "cat,?", r"row 2, column 'striped': '\?' is not 0, 1"),
    ],
)
def test_a_slip_in_the_class_table_is_named_by_its_own_row(
    run_command, tmp_path, old, new, message
):
    (class_folders(tmp_path) / "class_concepts.csv").write_text(BY_CLASS.replace(old, new))
    with pytest.raises(ConceptError, match=rf"class_concepts\.csv, {message}"):
        read_data(tmp_path)
    (problem,) = json.loads(run_command("data", "check", tmp_path, "--json").out)["problems"]
    assert len(problem["rows"]) == 1
