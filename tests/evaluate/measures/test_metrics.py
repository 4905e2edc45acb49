import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_evaluate._measures._metrics import concept_auc
from conceptserve_runtime._decision._tasks import ClassTask


def test_accuracy_counts_the_highest_score():
    scores = np.array([[2.0, 1.0], [0.0, 3.0], [-1.0, -2.0], [0.1, 0.9]])
    assert ClassTask("ab").accuracy(np.array([0, 1, 1, 1]), scores) == 0.75


def test_auc_skips_unknown_cells_and_constant_concepts():
    nan = np.nan
    truth = np.array([[1, 1, 1, nan], [0, 0, 1, nan], [nan, 1, 1, nan], [0, 0, nan, nan]])
    probs = np.tile([[0.6], [0.1], [0.9], [0.7]], 4)

    assert concept_auc(truth, probs) == pytest.approx((0.5 + 0.75) / 2)
    assert math.isnan(concept_auc(truth[:, 2:], probs[:, 2:]))


@settings(derandomize=True, max_examples=30)
@given(st.lists(st.integers(0, 4), min_size=1), st.lists(st.integers(0, 4), min_size=1))
def test_auc_is_the_share_of_pairs_in_the_right_order(present, absent):
    truth = np.array([[1.0]] * len(present) + [[0.0]] * len(absent))
    probs = np.array(present + absent)[:, None] / 4
    pairs = [(high > low) + (high == low) / 2 for high in present for low in absent]
    assert concept_auc(truth, probs) == pytest.approx(np.mean(pairs))
