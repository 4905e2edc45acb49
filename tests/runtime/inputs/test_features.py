import math
import unicodedata

import numpy as np
import pytest

from conceptserve_runtime import ConceptError
from conceptserve_runtime._inputs._row import RowInput
from tests.support.bundles import FEATURES, ROW


def test_a_row_is_ordered_and_its_text_one_hot():
    row = RowInput(FEATURES).row({"ward": "South", "weight": "70", "age": True})
    assert row.tolist() == [1, 70, 0, 1]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"age": 1}, "missing: ['weight', 'ward']"),
        (ROW | {"wieght": 1}, "Did you mean 'weight'?"),
        (ROW | {"ward": "east"}, "trained on ['north', 'south']"),
        (ROW | {"age": math.nan}, "finite number"),
        (ROW | {"age": 1e39}, "finite number"),
        (ROW | {"age": None}, "'age' has no value"),
        (ROW | {"ward": ""}, "'ward' has no value"),
    ],
)
def test_a_bad_row_names_its_fault(row, words):
    with pytest.raises(ConceptError) as raised:
        RowInput(FEATURES).row(row)
    assert words in raised.value.message


@pytest.mark.parametrize(
    "gap", [None, math.nan, np.float32("nan"), "", " NA ", "n/a", "NaN", "NULL"]
)
def test_a_missing_number_is_nan_and_is_named(gap):
    reader = RowInput(FEATURES, allow_missing=True)
    row = reader.row(ROW | {"weight": gap})
    np.testing.assert_array_equal(row, np.float32([0.6, np.nan, 0, 1]))
    assert reader.names_of(np.isnan(row)) == ("weight",)


@pytest.mark.parametrize("gap", [None, math.nan, "", "null"])
def test_a_missing_category_is_named_by_its_column(gap):
    reader = RowInput(FEATURES, allow_missing=True)
    assert reader.names_of(np.isnan(reader.row(ROW | {"age": "", "ward": gap}))) == ("age", "ward")


def test_text_that_is_a_category_is_not_missing():
    reader = RowInput(["area::NA", "area::None", "area::null"], allow_missing=True)
    rows = [reader.row({"area": value}).tolist() for value in ("NA", "None", "null")]
    assert rows == np.eye(3).tolist()
    assert np.isnan(reader.row({"area": None})).all()


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"age": 1, "ward": None}, "MISSING_FEATURE"),
        ({"age": 1, "ward": None, "wieght": None}, "UNKNOWN_FEATURE"),
        (ROW | {"ward": "NA"}, "INVALID_FEATURE_VALUE"),
        (ROW | {"age": "inf"}, "INVALID_FEATURE_VALUE"),
    ],
)
def test_a_slip_is_not_taken_for_a_missing_value(row, reason):
    with pytest.raises(ConceptError) as raised:
        RowInput(FEATURES, allow_missing=True).row(row)
    assert raised.value.reason == reason


@pytest.mark.parametrize(("stored", "sent"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_stored(stored, sent):
    reader = RowInput([unicodedata.normalize(stored, n) for n in ("âge", "côté::Né", "côté::x")])
    age, side, value = (unicodedata.normalize(sent, text) for text in ("âge", "côté", "né"))
    assert reader.row({age: 3, side: value}).tolist() == [3, 1, 0]
