"""`conceptserve data check` and `conceptserve data prepare`."""

import json

import numpy as np
import pytest

from conceptserve_dataio import read_data
from tests.support.bundles import picture


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_picture = isinstance(content, bytes)
        (folder / name).write_bytes(content if is_picture else "\n".join(content).encode())


def test_check_lists_every_problem_at_once(run_command, tmp_path):
    rows = [
        "image,label,split,subject,big,same,slide_id",
        "0.png,Neutrophil,train,P1,1,1,a",
        "1.png,Neutrophil,train,P2,0,1,b",
        "copy.png,Neutrophil,test,P3,1,1,c",
        "2.png,Neutrofhil,train,P4,?,1,d",
        "3.png,Basophil,test,P1,n/a,1,e",
        "gone.png,Monocyte,train,P5,0,1,f",
        "text.png,monocyte,tset,P6,0,1,g",
        "4.png,,train,P7,0,1,h",
        "5.png,Monocyte",
        "1.png,Monocyte,train,P2,?,1,i",
    ]
    write(tmp_path, {f"{n}.png": picture(n) for n in range(6)})
    write(tmp_path, {"labels.csv": rows, "copy.png": picture(0), "text.png": ["<html>"]})

    result = run_command("data", "check", tmp_path, "--json")

    assert result.code == 1
    assert sorted((p["reason"], p["rows"]) for p in json.loads(result.out)["problems"]) == [
        ("CLASS_NOT_IN_TRAINING", [6]),
        ("CONSTANT_CONCEPT", []),
        ("EMPTY_CELL", [9]),
        ("FILE_NOT_FOUND", [7]),
        ("ID_LIKE_COLUMN", []),
        ("IMAGE_IN_TWO_SPLITS", [2, 4]),
        ("IMAGE_UNDECODABLE", [8]),
        ("IMAGE_WITH_TWO_LABELS", [3, 11]),
        ("INVALID_CONCEPT_VALUE", [5, 11]),
        ("INVALID_CONCEPT_VALUE", [6]),
        ("SIMILAR_SPELLING", [5]),
        ("SPELLING_DIFFERS", [8]),
        ("SUBJECT_IN_TWO_SPLITS", [2, 6]),
        ("TABLE_MALFORMED", [10]),
        ("UNKNOWN_SPLIT", [8]),
    ]
    text = run_command("data", "check", tmp_path, "--ignore", "slide_id").out
    assert "'Neutrofhil' (row 5) looks like a spelling of 'Neutrophil'" in text
    assert text.endswith("14 problems in 9 rows.\n")


def test_check_passes_a_sound_folder(run_command, tmp_path):
    rows = [f"{n}.png,grade {n % 2},{n % 3 == 0}" for n in range(12)]
    write(tmp_path, {f"{n}.png": picture(n) for n in range(12)})
    write(tmp_path, {"labels.csv": ["image,label,c", *rows]})
    assert run_command("data", "check", tmp_path)[:2] == (0, "No problems in 12 rows.\n")


@pytest.fixture
def prepare(run_command, tmp_path):
    def run(name, files):
        write(tmp_path / "download", files)
        result = run_command(
            "data", "prepare", name, tmp_path / "download", "--out", tmp_path / "d"
        )
        if result.code:
            return result.err
        data = read_data(tmp_path / "d")
        assert all(path.is_file() for path in data.images)
        return data

    return run


def sizes(data):
    return [len(data.split(name)) for name in ("train", "val", "test")]


def test_cub_votes_on_koh_et_als_attributes(prepare, tmp_path):
    species = ["001.Gull", "002.Least_Tern"]
    images = {n: f"{species[n % 2]}/{n}.jpg" for n in range(1, 25)}
    groups = ["has_bill_shape"] * 9 + ["has_other"] * 303

    def vote(image, attribute):
        """Gulls have attribute 2, mostly out of sight; only the test images have attribute 5."""
        if attribute == 2 and image % 2 == 0:
            return "1 3" if image <= 4 else "0 1"
        return "1 4" if attribute == 5 and image > 10 else "0 4"

    files = {
        "images.txt": [f"{n} {path}" for n, path in images.items()],
        "classes.txt": [f"{n + 1} {name}" for n, name in enumerate(species)],
        "image_class_labels.txt": [f"{n} {n % 2 + 1}" for n in images],
        "train_test_split.txt": [f"{n} {n <= 10:d}" for n in images],
        "attributes/image_attribute_labels.txt": [
            f"{n} {a} {vote(n, a)} {'0 ' * (n == 3)}2.5" for n in images for a in range(1, 313)
        ],
        **{f"images/{path}": b"" for path in images.values()},
    }
    names = [f"{n + 1} {group}::{n}" for n, group in enumerate(groups)]
    data = prepare(
        "cub", {f"CUB_200_2011/{k}": v for k, v in files.items()} | {"attributes.txt": names}
    )

    assert (data.schema.classes, sizes(data)) == (("Gull", "Least_Tern"), [8, 2, 14])
    assert (len(data.schema.concepts), data.schema.concepts[-1]) == (112, "has_other::311")
    np.testing.assert_array_equal(data.concepts[:, 0], data.labels == 0)
    assert not data.concepts[:, 1:].any()
    subset = read_data(tmp_path / "d", concepts=tmp_path / "d" / "incomplete.txt")
    assert subset.schema.concepts == tuple(f"has_bill_shape::{n}" for n in (1, 4, 6, 7))


def test_awa2_gives_each_class_its_attributes(prepare):
    files = {
        "classes.txt": ["     1\tzebra", "     2\tpolar+bear"],
        "predicates.txt": ["     1\tblack", "     2\twhite", "     3\ttail"],
        "predicate-matrix-binary.txt": ["1 1 1", "0 1 0"],
        **{f"JPEGImages/{c}/{c}_{n}.jpg": b"" for c in ("zebra", "polar+bear") for n in range(5)},
    }
    data = prepare("awa2", {f"Animals_with_Attributes2/{k}": v for k, v in files.items()})

    assert (data.schema.classes, sizes(data)) == (("polar bear", "zebra"), [6, 2, 2])
    assert data.schema.concepts == ("colour::black", "colour::white", "tail")
    assert data.concepts.tolist() == [[label, 1, label] for label in data.labels]


def test_celeba_hides_two_of_the_labels_eight_attributes(prepare):
    # Attribute a is present in a + 1 of 20 images, so the later ones are the more balanced.
    marks = [" ".join("1" if n <= a else "-1" for a in range(10)) for n in range(20)]
    lines = ["20", " ".join("abcdefghij"), *(f"{n:06}.jpg  {m}" for n, m in enumerate(marks))]
    images = {f"Img/img_align_celeba/{n:06}.jpg": b"" for n in range(20)}
    data = prepare("celeba", {"Anno/list_attr_celeba.txt": lines, **images})

    assert (data.schema.concepts, sizes(data)) == (tuple("efghij"), [14, 2, 4])
    assert [data.schema.classes[data.labels[n]] for n in (2, 3, 4, 19)] == [
        f"class_{bits:03}" for bits in (0b11111111, 0b11111101, 0b11111100, 0)
    ]


def wbcatt():
    files = {}
    for split, kind in (("train", "Basophil"), ("val", "Monocyte"), ("test", "Basophil")):
        path = f"PBC_dataset_normal_DIB/{kind.lower()}/{split}.jpg"
        row = f"{split}.jpg,{kind},{'big' if split == 'val' else 'small'},yes,{path}"
        files[f"pbc_attr_v1_{split}.csv"] = ["img_name,label,cell_size,granularity,path", row]
        files[path] = b""
    return files


def test_wbcatt_keeps_its_splits_and_an_existing_folder_is_kept(prepare):
    data = prepare("wbcatt", wbcatt())
    assert data.schema.concepts == ("cell_size::big", "cell_size::small", "granularity")
    assert [path.stem for path in data.split("val").images] == ["val"]
    assert "not an empty folder" in prepare("wbcatt", {})


def test_an_incomplete_download_is_named_and_leaves_nothing(prepare, tmp_path):
    files = {name: content for name, content in wbcatt().items() if "val.jpg" not in name}
    assert "val.jpg" in prepare("wbcatt", files)
    assert "train_test_split.txt" in prepare("cub", {})
    assert [path.name for path in tmp_path.iterdir()] == ["download"]
