"""The same rows, as other programs and other countries save them."""

import io
import json

import numpy as np
import openpyxl
import pytest

from conceptserve_dataio import read_data
from conceptserve_dataio._datasets._feature_rows import read_feature_rows
from conceptserve_runtime import ConceptError

NAMES = ["age", "cells", "town", "town::Győr"]
ROWS = [{"age": 61, "cells": 870, "town": "Győr"}, {"age": 45, "cells": 4300, "town": "Pécs"}]
CLEAN = "age,cells,town\n61,870,Győr\n45,4300,Pécs\n"


@pytest.fixture
def rows_of(tmp_path):
    def read(content, encoding=None):
        (tmp_path / "rows").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_feature_rows(tmp_path / "rows", NAMES, encoding)

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"# columns: id, age, cells, town\n{CLEAN}",
        f'#age;cells;town\n\n# a 5" disk,"unclosed\n{CLEAN}',
        f"Ward 3\n# exported, age, cells, town\n{CLEAN}",
        "# note\n" * 80 + CLEAN,
        f"# saved by NumPy\n# {CLEAN}",
        "#,age,cells,town\n1,61,870,Győr\n2,45,4300,Pécs",
        '"age","cells","town"\n"1",61,870,"Győr"\n"4",45,4300,"Pécs"',
        '"age" "cells" "town"\n"1" 61 870 "Győr"\n"2" 45 4300 "Pécs"',
        "age;cells;town\n61,0;870;Győr\n45;4.300;Pécs",
        "\r\n".join(map(json.dumps, ROWS)) + "\r\n\r\n",
        "\ufeff" + "".join(json.dumps(row, indent=1) for row in ROWS),
    ],
)
def test_rows_read_like_the_clean_file(rows_of, text):
    assert rows_of(text) == rows_of(CLEAN) == ROWS


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("age;cells;town\n61;4.300;Pécs", "column 'cells': '4.300' may have three decimals"),
        ("age,cells,town\n61,870,Győr\n45,4.300,Pécs", "row 3, column 'cells'"),
        ("id,age,cells\n1,61,870,Győr\n2,45,4300,Pécs", "row 2 has 4 cells"),
        ("age,cells,town\n45,5,870,Győr\n61,5,4300,Pécs", "row 2 has 4 cells"),
        (f"# note\n\n{CLEAN}1,2", "row 6 has 2 cells"),
        ('{"age": 1}\n{"age": }', "line 2 column 9"),
    ],
)
def test_what_could_mean_two_things_is_refused_with_its_place(rows_of, text, words):
    with pytest.raises(ConceptError, match=words):
        rows_of(text)


def test_three_decimals_between_commas_are_decimals(rows_of):
    assert [row["cells"] for row in rows_of("age,cells\n61,4.300\n45,12")] == [4.3, 12]


def test_a_named_encoding_is_used_and_the_guess_is_announced(rows_of, caplog):
    assert rows_of(CLEAN.encode("cp1250"), "cp1250") == ROWS
    assert rows_of(CLEAN.encode("utf-8-sig"), "cp1250") == rows_of(CLEAN) == ROWS
    assert caplog.messages == []

    assert rows_of(CLEAN.encode("cp1250"))[0]["town"] == "Gyõr"
    (notice,) = caplog.messages
    assert "read as Windows-1252" in notice
    assert "--encoding" in notice


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8", "line 2 is not text, or not in utf-8"),
        ("magyar", "no encoding"),
        ("hex", "no enc"),
    ],
)
def test_a_wrong_encoding_is_named(rows_of, encoding, words):
    with pytest.raises(ConceptError, match=words):
        rows_of(CLEAN.encode("cp1250"), encoding)


def test_the_encoding_is_also_that_of_the_concept_list(folder_with):
    folder = folder_with("label,жар,озноб,x", "да,1,0,1", "нет,0,1,2", encoding="cp1251")
    (folder / "list").write_bytes("жар".encode("cp1251"))
    schema = read_data(folder, features=["x"], concepts=folder / "list", encoding="cp1251").schema
    assert (schema.classes, schema.concepts) == (("да", "нет"), ("жар",))


def merged_workbook(folder, rows, *ranges):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(file := io.BytesIO())
    (folder / "labels.xlsx").write_bytes(file.getvalue())
    return folder


SHEET = [
    ["Ward 3"],
    ["label", "age", None, "fever", "cough"],
    ["ill", 61, None, "yes", "no"],
    [None, 45, None, None, "yes"],
    ["well", 30, None, "no", None],
    ["well", 52, None, None, "no"],
]
MERGED = ("A1:E1", "B2:C2", "B3:C3", "A3:A4", "D3:D4", "D5:E5")


def test_a_merged_cell_counts_for_every_row_and_column_that_it_covers(tmp_path):
    data = read_data(merged_workbook(tmp_path, SHEET, *MERGED), features=["age"])
    assert data.labels.tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(data.concepts, [[1, 0], [1, 1], [0, 0], [np.nan, 0]])


def test_a_note_across_the_table_is_not_copied_into_every_column(tmp_path):
    folder = merged_workbook(tmp_path, [*SHEET, ["Checked"]], *MERGED, "A7:E7")
    assert read_feature_rows(folder / "labels.xlsx", ["age"])[-1] == {"age": ""}
