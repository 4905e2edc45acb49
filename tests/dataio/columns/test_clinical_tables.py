"""A clinic's table: gaps, codes and units are read rightly, refused, or get a notice."""

import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_dataio import read_data, read_data_for
from conceptserve_dataio._check._folder import check_data
from conceptserve_dataio._datasets._feature_rows import read_feature_rows
from conceptserve_runtime import ConceptError
from conceptserve_runtime._inputs._row import RowInput

PULSES = [str(60 + 7 * n % 45) for n in range(40)]


@pytest.fixture
def read(folder_with, caplog):
    """Reads 40 rows with these cells, in turn, in the feature `x` and the label."""

    def run(cells=PULSES, labels=("ill", "well")):
        rows = [
            f'"{labels[n % len(labels)]}",{"val" if n >= 30 else "train"},{n % 2},'
            f'"{cells[n % len(cells)]}"'
            for n in range(40)
        ]
        with caplog.at_level(logging.WARNING):
            return read_data(folder_with("label,split,fever,x", *rows), features=["x"])

    return run


@settings(derandomize=True, max_examples=40)
@given(
    gaps=st.lists(st.sampled_from(["", "NA", "N/A", "NaN", "nan", "NULL", "#N/A"]), min_size=3),
    no_ward=st.sampled_from(["", "null"]),
)
def test_training_and_serving_read_every_kind_of_gap_alike(folder_with, gaps, no_ward):
    rows = [f"a,1,{gaps[0]},yes,NA", f"b,0,4,{gaps[1]},{no_ward}", f"a,1,5,{gaps[2]},east"]
    folder = folder_with("label,fever,dose,smokes,ward", *rows)
    data, nan = read_data(folder, features=["dose", "smokes", "ward"]), np.nan

    assert data.feature_names == ("dose", "smokes", "ward::NA", "ward::east")
    np.testing.assert_array_equal(
        data.features, [[nan, 1, 1, 0], [4, nan, nan, nan], [5, nan, 0, 1]]
    )
    reader = RowInput(data.feature_names, allow_missing=True)
    sent = read_feature_rows(folder / "labels.csv", ["ward", *data.feature_names])
    np.testing.assert_array_equal(list(map(reader.row, sent)), data.features)


@pytest.mark.parametrize(("row", "column"), [("b,0,NA,east", "dose"), ("b,0,2,", "ward")])
def test_a_model_that_takes_no_gaps_names_the_first(folder_with, row, column):
    folder = folder_with("label,fever,dose,ward", "a,1,1,east", row)
    model = read_data(folder, features=["dose", "ward"])
    with pytest.raises(ConceptError, match=f"row 3, column '{column}': the value is missing"):
        read_data_for(folder, model.schema, model.feature_names, allow_missing=False)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["", "NA"], "no row has a value"),
        ([*PULSES[:20], "<40"], "'<40' is not a finite number. Write the number that should"),
        ([*"3456789", "<3"], "limits, such as '<3'"),
        ([f"{n}%" for n in range(9)], "with a unit, such as '0%'"),
        ([f"{n},5 mg/dl" for n in range(9)], "with a unit"),
        ([f"${n}" for n in range(9)], "with a unit"),
        ([f"2031-0{n}-14" for n in range(1, 9)], "dates or times"),
        ([f"{n}.03.2031 08:15" for n in range(1, 9)], "dates or times"),
        ([f"{n}-Mar-31" for n in range(1, 9)], "dates or times"),
        ([f"March {n}, 2031" for n in range(1, 9)], "dates or times"),
        ([f"1{n}:30" for n in range(9)], "dates or times"),
    ],
)
def test_measurements_are_not_taken_for_categories(read, cells, words):
    with pytest.raises(ConceptError, match="column 'x'") as raised:
        read(cells)
    assert words in raised.value.message


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["0", "1", "2", ">2"], "limits, such as '>2'"),
        (["5 mg", "10 mg"], "with a unit"),
        (["2031-01-05", "2031-02-05"], "dates or times"),
        (["1", "2", "3", "?"], "'?' beside numbers"),
        (["yes", "no", "Unknown"], "'Unknown' beside numbers, or beside yes and no"),
        (["m", "f", "M"], "['m', 'M'] count as different values"),
        ([*PULSES[:19], "-999"], "-999, in 2 row(s)"),
        ([*PULSES[:18], "-999", "9999"], "9999, in 2 row(s)"),
        ([*PULSES[:19], "-1"], "-1, in 2 row(s)"),
        (["1", "2", "3", "99"], "99, in 10 row(s)"),
        ([*PULSES[:19], "32767"], "32767, in 2 row(s)"),
        ([str(1_900_000_000 + n) for n in range(40)], "subtract a starting value"),
        (["7.3", "7.3000001"], "sixth digit"),
        ([*["0", "1e-9"] * 15, *["0.01"] * 10], "hardly varies in the training rows"),
        ([*[""] * 30, *PULSES[:10]], "no training row has a value"),
    ],
)
def test_a_doubtful_feature_is_read_with_a_notice(read, caplog, cells, words):
    assert len(read(cells)) == 40
    assert any("column 'x'" in line and words in line for line in caplog.messages)


@pytest.mark.parametrize(
    "cells",
    [
        PULSES,
        [str(n) for n in range(70, 100)],
        [str(n) for n in range(-9, 9)],
        ["-1", "0", "1"],
        ["0.3"],
        [str(2030 + n % 3) for n in range(9)],
        [f"{n}e-9" for n in range(9)],
        ["1a", "1b", "2a", "2b", "3a", "3b", "4a"],
        ["<40", "40-59", "60-79", "80+"],
        ["north", "south", "NA", ""],
        ["yes", "no", "former"],
    ],
)
def test_an_ordinary_feature_gets_no_notice(read, caplog, cells):
    read(cells)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        *((("ill", "well", gap), "MISSING_LABEL") for gap in ("NA", "n/a", "NaN", "NULL", "?")),
        *(
            (("cyst", "scar", joined), "MULTI_LABEL_TARGET")
            for joined in ("cyst&scar", "scar & cyst", "cyst and scar", "cyst\nscar")
        ),
    ],
)
def test_a_label_that_is_no_one_class_is_refused(read, labels, reason):
    with pytest.raises(ConceptError, match="row 4, column 'label'") as raised:
        read(labels=labels)
    assert raised.value.reason == reason


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        *(
            (("fat cyst", "scar", joined), f"such as {joined!r}, seem to name several")
            for joined in ("fat cyst/scar", "scar fat cyst", "scar with Fat cyst", "scar&lipoma")
        ),
        (("MI", "mi", "well"), "['MI', 'mi'] count as different"),
        (("ill", "well", "-"), "'-' becomes a class"),
    ],
)
def test_a_doubtful_label_is_a_class_with_a_notice(read, caplog, labels, words):
    assert set(read(labels=labels).schema.classes) == set(labels)
    assert any(words in line for line in caplog.messages)


@pytest.mark.parametrize(
    "labels", [("head & neck", "chest"), ("+", "-"), ("smoker", "non-smoker"), ("-1", "1", "0")]
)
def test_an_ordinary_label_gets_no_notice(read, caplog, labels):
    read(labels=labels)
    assert caplog.messages == []


def test_numbers_are_ordered_by_value_and_names_by_name(folder_with):
    rows = ["10,10,T10,1", "-2,9,T9,2", "9,9,T9,3"]
    schema = read_data(folder_with("label,grade,level,x", *rows), features=["x"]).schema
    assert schema.classes == ("-2", "9", "10")
    assert schema.concepts == ("grade::9", "grade::10", "level::T10", "level::T9")


def test_pictures_that_features_leave_out_get_one_notice_unless_they_are_ignored(
    folder_with, caplog
):
    folder = folder_with("Image,label,fever,age", "1.png,a,1,50", "2.png,b,0,61")
    read_data(folder, features=["age"], ignore=["image"])
    assert caplog.messages == []

    assert check_data(folder, features=["age"])[:2] == (2, [])
    (notice,) = caplog.messages
    assert "column 'Image': the pictures are not used" in notice
