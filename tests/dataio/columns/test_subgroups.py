from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_dataio import read_data
from conceptserve_runtime import ConceptError


def groups_of(folder_with, cells, column="x"):
    rows = (f"{n}.png;{'ab'[n % 2]};1;{cell}" for n, cell in enumerate(cells))
    data = read_data(folder_with("image;label;c;x", *rows), ignore=["x"])
    names, of_rows = data._subgroups(column)
    return [names[at] for at in of_rows]


def test_many_numbers_go_in_bands_beside_the_empty_cells(folder_with):
    cells = [f"{age},5" for age in range(20, 100)] + ["", "NA"]
    assert Counter(groups_of(folder_with, cells)) == {
        "under 40": 20,
        "40 to under 60": 20,
        "60 to under 80": 20,
        "80 and over": 20,
        "(empty)": 2,
    }


def test_codes_and_words_are_groups_as_they_are(folder_with):
    assert groups_of(folder_with, ["3", "10", "", "3"]) == ["3", "10", "(empty)", "3"]
    assert groups_of(folder_with, ["EU", "NA", "", "EU"]) == ["EU", "NA", "(empty)", "EU"]
    assert groups_of(folder_with, [*range(30), ">89"])[-1] == ">89"


@settings(derandomize=True, max_examples=40)
@given(
    st.lists(st.floats(-1e6, 1e6, width=32), min_size=21, max_size=40, unique=True),
    st.integers(0, 200),
)
def test_every_number_is_inside_the_band_that_names_it(folder_with, numbers, repeats):
    numbers += [min(numbers)] * repeats
    groups = groups_of(folder_with, [f"{number:.17e}" for number in numbers])
    assert len(set(groups)) > 1
    for number, group in zip(numbers, groups, strict=True):
        low, _, high = group.removesuffix(" and over").partition("under ")
        assert float(low.removesuffix(" to ") or "-inf") <= number < float(high or "inf")


def test_an_unknown_column_gets_a_suggestion(folder_with):
    with pytest.raises(ConceptError, match=r"no column 'lable'.*Did you mean 'label'"):
        groups_of(folder_with, [1, 2], "lable")
