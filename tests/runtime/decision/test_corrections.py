import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptserve_runtime import ConceptError, Schema
from conceptserve_runtime._decision._corrections import mask_and_values, resolve
from tests.support.bundles import SCHEMA

SIZES = slice(1, 4)
PREDICTED = np.array([0.9, 0.1, 0.3, 0.6, 0.5, 0.5], np.float32)
probabilities = st.floats(0, 1, width=32)
predictions = st.lists(probabilities, min_size=6, max_size=6).map(np.float32)
stated = st.dictionaries(st.sampled_from(SCHEMA.concepts), st.booleans() | probabilities)


def outcome(corrections, predicted=PREDICTED):
    try:
        resolved = resolve(SCHEMA, corrections, predicted)
    except ConceptError as error:
        return error.reason
    return tuple(row.tolist() for (row,) in mask_and_values([resolved], len(SCHEMA.concepts)))


@given(stated, predictions)
def test_stated_values_are_kept_and_an_exclusive_group_adds_up_to_one(corrections, predicted):
    if (result := outcome(corrections, predicted)) == "EXCLUSIVE_GROUP_CONFLICT":
        members = [value for name, value in corrections.items() if name.startswith("cell_size")]
        assert sum(members) > 1 or (len(members) == 3 and sum(members) < 1)
        return
    mask, values = result
    touched = any(name.startswith("cell_size") for name in corrections)
    for name, is_set, value in zip(SCHEMA.concepts, mask, values, strict=True):
        assert is_set == (name in corrections or (touched and name.startswith("cell_size")))
        assert value == corrections.get(name, value)
        assert 0 <= value <= 1
    assert sum(values[SIZES]) == pytest.approx(int(touched), abs=0.011)


@given(stated, predictions)
def test_order_does_not_matter(corrections, predicted):
    assert outcome(corrections, predicted) == outcome(reversed(corrections.items()), predicted)


@given(
    st.sampled_from([*SCHEMA.concepts, "cell_size", "colour"]) | st.text(),
    st.booleans() | st.floats() | st.integers() | st.text(),
)
def test_anything_is_either_applied_or_refused_with_a_reason(name, value):
    result = outcome({name: value})
    assert isinstance(result, str) or (any(result[0]) and all(0 <= v <= 1 for v in result[1]))


def test_an_absent_member_leaves_the_others_their_predicted_proportions():
    assert outcome({"cell_size::big": "absent"})[1][SIZES] == pytest.approx([0.25, 0.75, 0])


def test_all_members_absent_is_an_error():
    assert outcome(dict.fromkeys(SCHEMA.concepts[SIZES], False)) == "EXCLUSIVE_GROUP_CONFLICT"


def test_a_group_that_is_not_exclusive_has_no_one_member():
    assert outcome({"colour": "red"}) == "GROUP_NOT_EXCLUSIVE"


@pytest.mark.parametrize("member", [2.0, 1234567.0])
def test_a_number_names_a_member_as_it_would_be_written(member):
    schema = Schema.from_names("ab", ["code::2", "code::1234567"], exclusive=["code"])
    resolved = resolve(schema, {"code": member}, PREDICTED[:2])
    present = max(resolved.settled, key=resolved.settled.get)
    assert schema.concepts[present] == f"code::{member:.0f}"
