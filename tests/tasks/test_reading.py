"""Each task's labels, and measured concepts, as people write them in a table."""

import logging

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from conceptserve_dataio import read_data, read_data_for
from conceptserve_dataio._check import check_data
from conceptserve_dataio._columns._scales import _measure
from conceptserve_runtime import ConceptError


def folder_of(folder, labels, concept=None, delimiter=",", split="train"):
    concept = concept or [row % 2 for row in range(len(labels))]
    rows = [("x", "label", "c", "split")]
    rows += [(n, *cells, split) for n, cells in enumerate(zip(labels, concept, strict=True))]
    rows += [(99, labels[0], concept[0], "val")]
    text = "\n".join(delimiter.join(f'"{cell}"' for cell in row) for row in rows)
    (folder / "labels.csv").write_text(text, encoding="utf-8")
    return folder


def read(folder, labels, task, concept=None, **options):
    return read_data(folder_of(folder, labels, concept), features=["x"], task=task, **options)


@pytest.mark.parametrize(
    "order",
    [
        "1 2 10",
        "-1 0 0.5",
        "2 3 4a 4B 4c 5",
        "BI-RADS_2 BI-RADS_4a BI-RADS_10",
        "1_star 2_stars 10_stars",
        "0 1+ 2+",
        "T1 T2a T2b T10",
        "I II IIIa IV V IX",
        "Stage_0 Stage_II Stage_IV",
        "None mild Moderate severe",
        "low medium high very_high",
    ],
)
def test_grades_are_put_in_their_plain_order(tmp_path, order):
    grades = [name.replace("_", " ") for name in order.split()]
    shuffled = np.random.default_rng(0).permutation(grades * 2).tolist()
    assert list(read(tmp_path, shuffled, "grade").schema.classes) == grades


@pytest.mark.parametrize("names", ["cold warm hot", "<5 5-10 >10", "1- 1 1+", "4a 4A 5", "T1 N2"])
def test_an_order_that_is_not_plain_has_to_be_stated(tmp_path, names):
    with pytest.raises(ConceptError, match="--grades A,B,C"):
        read(tmp_path, names.split(), "grade")


def test_stated_grades_may_be_spelt_loosely_and_have_no_rows(tmp_path):
    data = read(tmp_path, ["hot", "cold"], "grade", grades=["Cold ", " warm", "HOT"])
    assert (data.schema.classes, data.labels[:2].tolist()) == (("cold", "warm", "hot"), [2, 0])
    with pytest.raises(ConceptError, match=r"row 2.*--grades does not list 'hot'"):
        read(tmp_path, ["hot", "cold"], "grade", grades=["cold", "warm"])
    with pytest.raises(ConceptError, match="--task grade"):
        read(tmp_path, ["hot", "cold"], "class", grades=["cold", "hot"])


def test_a_label_with_a_comma_is_one_class_and_gets_a_notice(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        data = read(tmp_path, ["a,b", "a,c"], "multi-label")
    assert data.schema.classes == ("a,b", "a,c")
    assert "'a,b' becomes one class. If it lists several, join them with `;`." in caplog.text


def test_several_labels_are_joined_in_any_usual_way(tmp_path, caplog):
    cells = [
        "a;b c",
        "b c&a",
        " a ; b c ;",
        "a & b c",
        "a|b c",
        "a\nb c",
        "a;a",
        "none",
        "None",
        "",
    ]
    with caplog.at_level(logging.WARNING):
        data = read(tmp_path, cells, "multi-label")
    assert data.schema.classes == ("a", "b c")
    assert data.labels[:-1].tolist() == [[1, 1]] * 6 + [[1, 0]] + [[0, 0]] * 3
    assert "1 empty cell(s) count as rows to which no class applies" in caplog.text


@pytest.mark.parametrize(
    ("task", "labels", "cause"),
    [
        ("multi-label", ["cyst", "scar", "cyst, scar"], "row 4.*Join them as a;b"),
        ("multi-label", ["cyst", "['cyst', 'scar']"], "row 3.*Join them as a;b"),
        ("multi-label", ["cyst;scar", "cyst", "Cyst;scar"], "row 4.*'Cyst' is 'cyst'"),
        ("multi-label", ["cyst", "scar", "NA"], "row 4.*missing value"),
        ("multi-label", ["cyst", "scar;none"], "row 3.*beside other labels"),
        ("multi-label", ["cyst", "none"], "it names only 'cyst'"),
        ("multi-label", ["none"], "it names no class"),
        ("number", ["1.5", "many"], "row 3.*'many' is not a number"),
        ("number", ["1.5", "3 days"], "row 3.*numbers alone"),
        ("number", ["1.5", "NA"], "row 3.*delete the row"),
        ("number", ["1.5", ""], "row 3.*Every row needs a label"),
        ("number", ["1,500", "2"], "row 2.*thousands separator"),
        ("number", ["2", "2.0"], "always 2 in the training rows"),
        ("grade", [str(n) for n in range(60)], "use --task number"),
        ("grades", ["1", "2"], "Did you mean 'grade'"),
    ],
)
def test_a_label_that_cannot_be_read_is_refused_with_its_cause(tmp_path, task, labels, cause):
    with pytest.raises(ConceptError, match=cause):
        read(tmp_path, labels, task)


def test_decimal_commas_give_the_same_numbers(tmp_path):
    numbers = ["1.5", "-0.25", "1200.5", "3.125"]
    clean = read(tmp_path, numbers, "number", numbers, measured=["c"])
    commas = [text.replace(".", ",") for text in numbers]
    folder = folder_of(tmp_path, commas, commas, delimiter=";")
    saved = read_data(folder, features=["x"], task="number", measured=[" C"])
    assert saved.schema == clean.schema
    assert saved.labels[:4].tolist() == saved.concepts[:4, 0].tolist() == list(map(float, numbers))


def test_scales_come_from_the_training_rows_alone(tmp_path):
    (tmp_path / "labels.csv").write_text(
        "x,label,c,split\n0,1,10,train\n1,2,20,train\n2,3,NA,train\n3,50,500,val\n4,90,900,test"
    )
    data = read_data(tmp_path, features=["x"], task="number", measured=["c"])
    assert data.schema.classes == ("1", "2", "3")
    assert (data.schema.measured["c"].lowest, data.schema.measured["c"].highest) == (10, 20)
    again = read_data_for(tmp_path, data.schema, data.feature_names)
    np.testing.assert_array_equal(again.concepts[:, 0], [10, 20, np.nan, 500, 900])


@pytest.mark.parametrize("task", ["number", "multi-label"])
def test_splits_are_drawn_though_nearly_every_label_differs(tmp_path, task):
    label = {"number": "{0}.5", "multi-label": "a{1};b{2}"}[task]
    rows = [f"{n},{label.format(n, n % 20, n // 20)},{n % 2}" for n in range(400)]
    (tmp_path / "labels.csv").write_text("\n".join(["x,label,c", *rows]))
    data = read_data(tmp_path, features=["x"], task=task, stable_splits=True)
    assert 30 < len(data.split("val")) < 90
    assert 30 < len(data.split("test")) < 90


@given(st.lists(st.floats(-1e6, 1e6, width=32), min_size=2, max_size=200, unique=True))
@example([999999.9375, 1e6])
def test_a_measured_value_comes_back_from_its_level(amounts):
    values = np.sort(np.float32(amounts))
    measure = _measure("c", values)
    levels = measure.level(values)
    assert (levels[0], levels[-1]) == pytest.approx((0, 1), abs=1e-3)
    assert (np.diff(levels) >= 0).all()
    assert measure.amount(levels) == pytest.approx(
        values, abs=1e-4 * max(map(abs, amounts)) + 1e-30
    )


def test_one_slip_does_not_squeeze_the_other_values_of_a_measured_concept(tmp_path):
    values = [*range(60, 160), *range(60, 160), 99999]
    data = read(tmp_path, ["a", "b"] * 100 + ["a"], "class", values, measured=["c"])
    assert np.ptp(data.schema.measured["c"].level([70, 150])) > 0.7


def test_a_column_of_measurements_is_pointed_to_measured(tmp_path):
    with pytest.raises(ConceptError, match="name it in --measured"):
        read(tmp_path, ["a", "b"], "class", [0.5, 1.5])
    with pytest.raises(ConceptError, match="--measured names concepts"):
        read(tmp_path, ["a", "b"], "class", measured=["x"])


def test_data_check_lists_every_problem_of_a_task(tmp_path):
    labels = ["fibroma;cyst"] * 4 + ["fibrona;cyst", "cyst, fibroma"]
    folder = folder_of(tmp_path, labels, [1.5, 2.5, "high", 3, "<5", 4])
    problems = check_data(folder, features=["x"], task="multi-label", measured=["c"]).problems
    assert {(each.reason, each.rows) for each in problems} == {
        ("INVALID_LABEL", (7,)),
        ("SIMILAR_SPELLING", (6,)),
        ("INVALID_FEATURE_VALUE", (4,)),
        ("INVALID_FEATURE_VALUE", (6,)),
    }
