import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_evaluate import CurvePoint
from conceptserve_evaluate._measures._curve import corrected_labels, curve_area, random_turns
from tests.support.bundles import SCHEMA


def test_each_sample_has_its_own_seeded_order():
    turns = random_turns(100, 3, seed=0)

    assert (np.sort(turns, axis=1) == [0, 1, 2]).all()
    assert len(np.unique(turns, axis=0)) == 6
    assert (turns == random_turns(100, 3, seed=0)).all()
    assert (turns != random_turns(100, 3, seed=1)).any()


@settings(derandomize=True, max_examples=15)
@given(samples=st.integers(1, 1200), seed=st.integers(0, 99))
def test_each_step_adds_the_known_concepts_of_one_group(samples, seed):
    stated = np.random.default_rng(seed).choice([0, 1, np.nan], (samples, len(SCHEMA.concepts)))
    turns = random_turns(samples, len(SCHEMA.groups), seed)

    def count_corrections(encodings, mask, values):
        assert (values == np.where(mask, stated[encodings["row"]], 0)).all()
        return np.eye(mask.shape[1] + 1)[mask.sum(axis=1).astype(int)]

    counts = corrected_labels(count_corrections, SCHEMA, {"row": np.arange(samples)}, stated, turns)

    known_by_group = ~np.isnan(stated) @ SCHEMA.membership().T
    assert not counts[0].any()
    for turn, added in enumerate(np.diff(counts, axis=0)):
        assert (added == known_by_group[turns == turn]).all()


def test_the_area_is_by_trapezoids():
    curve = [CurvePoint(0, 0.2), CurvePoint(0.5, 0.8), CurvePoint(1, 1.0)]
    assert curve_area(curve) == pytest.approx(0.7)
