"""Data folders of texts and signals: which column is the input, the splits, and `data check`."""

import logging
import sys

import numpy as np
import pytest

from conceptserve_dataio import read_data
from conceptserve_dataio._check import check_data
from conceptserve_dataio._datasets import input_files, read_input_rows
from conceptserve_runtime import ConceptError
from tests.support.inputs import signal_folder, signal_of, write_labels, write_wfdb


def notes(texts, **columns):
    return [
        {"text": text, "label": "ab"[at % 2], "c": at % 2, **{n: v[at] for n, v in columns.items()}}
        for at, text in enumerate(texts)
    ]


def test_the_input_is_the_tables_own_column_unless_features_or_pictures_come_first(
    tmp_path, caplog
):
    write_labels(tmp_path, notes(["x", "y"], age=[1, 0]))
    assert read_data(tmp_path).texts == ("x", "y")
    assert read_data(tmp_path, features=["age"]).input is None
    both = read_data(tmp_path, input="text", features=["age"])
    assert (both.input, both.feature_names, both.schema.concepts) == ("text", ("age",), ("c",))

    write_labels(tmp_path, notes(["x", "y"], age=[1, 0], image=["1.png", "2.png"]))
    assert "text::x" in read_data(tmp_path).schema.concepts
    assert read_data(tmp_path, ignore=["Image"]).input == "text"
    with caplog.at_level(logging.WARNING):
        read_data(tmp_path, features=["age"])
    assert "To use both, add --input image" in caplog.text
    for named, expected in (("signal", "no column 'signal'"), ("sound", "one of image, text")):
        with pytest.raises(ConceptError, match=expected):
            read_data(tmp_path, input=named)


def test_a_cell_may_have_many_lines_and_be_long(tmp_path):
    texts = ['One, "two";\r\n\r\n# three\nlabel', "word " * 19_000 + "end"]
    assert read_data(write_labels(tmp_path, notes(texts))).texts == tuple(texts)


@pytest.mark.parametrize("stable", [True, False])
def test_copies_of_a_text_are_drawn_into_one_split(tmp_path, stable):
    texts = [f"note {n}" for n in range(100)] + [f"Note  {n}" for n in range(100)]
    data = read_data(write_labels(tmp_path, notes(texts)), stable_splits=stable)
    assert np.array_equal(data._splits[:100], data._splits[100:])


def test_a_text_keeps_its_split_when_rows_are_added_and_reordered(tmp_path):
    rows = notes([f"note {n}" for n in range(300)])
    few = read_data(write_labels(tmp_path / "few", rows[:200]), stable_splits=True)
    more = read_data(write_labels(tmp_path / "more", rows[::-1]), stable_splits=True)
    for split in ("train", "val", "test"):
        assert set(few.split(split).texts) <= set(more.split(split).texts)


def test_the_check_finds_empty_long_and_leaked_texts(tmp_path):
    texts = ["Fever", "calm", " fever ", " ", "", "x" * 200_000]
    splits = ["train", "train", "test", "val", "val", "val"]
    problems = check_data(write_labels(tmp_path, notes(texts, split=splits))).problems
    assert {problem.reason: problem.rows for problem in problems} == {
        "EMPTY_CELL": (5, 6),
        "TEXT_TOO_LARGE": (7,),
        "TEXT_IN_TWO_SPLITS": (2, 4),
    }


def test_the_check_finds_each_bad_recording(tmp_path):
    records = signal_folder(tmp_path, rows=20) / "records"
    assert check_data(tmp_path)[:2] == (20, [])
    (records / "r0.dat").unlink()
    write_wfdb(records / "r1", signal_of(1, 0)[:, :2], channels=("I", "II"))
    write_wfdb(records / "r2", signal_of(0, 1)[:200])
    write_wfdb(records / "r19", signal_of(1, 1, 3), comment="a copy of r3")
    (records / "r5.hea").unlink()
    assert {problem.reason: problem.rows for problem in check_data(tmp_path)[1]} == {
        "SIGNAL_FILE_MISSING": (2,),
        "MISSING_CHANNEL": (3,),
        "WRONG_LENGTH": (4,),
        "SIGNAL_IN_TWO_SPLITS": (5, 21),
        "FILE_NOT_FOUND": (7,),
    }


def test_without_the_extra_the_check_says_so_once(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wfdb", None)
    monkeypatch.delitem(sys.modules, "conceptserve_runtime._inputs._signals._wfdb", raising=False)
    with pytest.raises(ConceptError, match="needs the `signals` extra"):
        check_data(signal_folder(tmp_path, rows=20))


def test_rows_to_predict_for_hold_an_input_beside_their_features(tmp_path):
    (tmp_path / "a.csv").write_text("id,Signal,signal_rate,age\n007,r.npy,250,61\n8,r.npy,fast,3\n")
    (tmp_path / "a.json").write_text('[{"text": "fever", "age": 61}, {"text": null, "age": 3}]')
    good, bad = read_input_rows(tmp_path / "a.csv", ["age"], None, "signal")
    assert (good.values, good.kept["id"], bad.error.reason) == ({"age": 61}, "007", "INVALID_RATE")
    assert (good.given["signal"], good.given["rate"]) == (str(tmp_path / "r.npy"), 250)
    good, bad = read_input_rows(tmp_path / "a.json", ["age"], None, "text")
    assert (good.given, bad.error.reason) == ({"text": "fever"}, "EMPTY_TEXT")


def test_a_wfdb_record_in_a_folder_counts_once(tmp_path):
    header = write_wfdb(tmp_path / "r", signal_of(0, 0))
    assert input_files(tmp_path, tables=False, input="signal") == [header]
