import math

import pytest

from conceptserve_runtime import ConceptError
from conceptserve_runtime._features import FeatureReader
from tests.support.bundles import FEATURES, ROW


def test_a_row_is_ordered_and_its_text_one_hot():
    row = FeatureReader(FEATURES).row({"ward": "South", "weight": "70", "age": True})
    assert row.tolist() == [1, 70, 0, 1]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"age": 1}, "missing: ['weight', 'ward']"),
        (ROW | {"wieght": 1}, "Did you mean 'weight'?"),
        (ROW | {"ward": "east"}, "trained on ['north', 'south']"),
        (ROW | {"age": math.nan}, "finite number"),
        (ROW | {"age": 1e39}, "finite number"),
    ],
)
def test_a_bad_row_names_its_fault(row, words):
    with pytest.raises(ConceptError) as raised:
        FeatureReader(FEATURES).row(row)
    assert words in raised.value.message
