import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from conceptserve_evaluate._measures._curve import Expert
from conceptserve_evaluate._measures._leakage import oracle_impurity
from conceptserve_evaluate._measures._metrics import (
    calibration_error,
    class_figures,
    confusion_matrix,
    intervals,
    reliability,
    weighted_concept_auc,
)
from conceptserve_runtime import ConceptError, Schema
from conceptserve_studies._compare._results import judge

SCHEMA = Schema.from_names("ab", ["lone", "g::1", "g::2", "g::3"], exclusive=["g"])


def truth(size=4000):
    random = np.random.default_rng(0)
    return np.c_[random.integers(0, 2, size), np.eye(3)[random.integers(0, 3, size)]].astype("f4")


def test_sensitivity_and_specificity_are_scikit_learns():
    labels, predicted = np.random.default_rng(0).integers(0, 3, (2, 200))
    figures = class_figures(tuple("abcd"), confusion_matrix(labels, predicted, 4))
    for number, figure in enumerate(figures[:3]):
        assert figure.sensitivity == pytest.approx(
            recall_score(labels == number, predicted == number)
        )
        assert figure.specificity == pytest.approx(
            recall_score(labels != number, predicted != number)
        )
    assert (figures[3].sensitivity, figures[3].specificity) == (None, 1)


def test_calibration_error_is_the_weighted_gap_between_confidence_and_accuracy():
    confidence = np.float32([1, 1, 1, 1, 0.5, 0.5])
    right = np.array([1, 1, 1, 0, 1, 0], dtype=bool)
    assert calibration_error(reliability(confidence, right)) == pytest.approx(0.25 * 4 / 6)


def test_the_bootstraps_auc_is_that_of_the_resampled_data_with_ties_and_unknowns():
    random = np.random.default_rng(0)
    present = truth(80)[:, :1]
    scores = (present + random.standard_normal((80, 1))).round().astype("f4")
    present[:5] = np.nan
    counts = random.integers(0, 4, (80, 2)).astype(float)
    expected = [roc_auc_score(present[5:], scores[5:], sample_weight=c[5:]) for c in counts.T]
    assert weighted_concept_auc(present, scores, counts) == pytest.approx(expected)


def test_an_interval_has_the_width_that_the_binomial_gives():
    right = np.tile([1.0, 1, 1, 0], 100)
    low, high = intervals({"accuracy": right}, truth(400), truth(400), seed=0)["accuracy"]
    margin = 1.96 * (0.75 * 0.25 / 400) ** 0.5
    assert (low, high) == pytest.approx((0.75 - margin, 0.75 + margin), abs=0.01)


def test_a_noisy_expert_errs_at_the_rate_and_keeps_exclusive_groups_valid():
    true = truth()
    true[0] = np.nan
    stated = Expert.parse("noisy:0.2").statements(SCHEMA, true, true, seed=0)
    wrong = stated[1:] != true[1:]

    assert np.isnan(stated[0]).all()
    assert (wrong[:, 0].mean(), wrong[:, 1:].any(1).mean()) == pytest.approx((0.2, 0.2), abs=0.02)
    assert (stated[1:, 1:].sum(axis=1) == 1).all()


def test_an_expert_who_fixes_mistakes_is_silent_about_what_is_right():
    true = np.float32([[1, 0, 1, 0], [1, 0, 1, 0]])
    predicted = np.float32([[0.9, 0.5, 0.2, 0.1], [0.1, 0.1, 0.4, 0.3]])
    stated = Expert.parse("fixes-mistakes").statements(SCHEMA, true, predicted, seed=0)
    np.testing.assert_array_equal(stated, [[np.nan, 0, 1, 0], [1, np.nan, np.nan, np.nan]])


@pytest.mark.parametrize("text", ["noisy:2", "noisy:nan", "lazy", "right:1"])
def test_an_unknown_expert_is_refused(text):
    with pytest.raises(ConceptError, match="noisy:RATE"):
        Expert.parse(text)


def test_impurity_is_zero_for_the_true_concepts_and_high_when_each_carries_all():
    concepts = np.random.default_rng(0).integers(0, 2, (1500, 4)).astype("f4")
    concepts[:, 1] = concepts[:, 0]  # A real correlation is no impurity.
    pure, everything = concepts[:, :, None], np.tile(concepts[:, None], (1, 4, 1))

    assert oracle_impurity(pure, concepts, seed=0) < 0.06
    # 10 of the 16 entries rise from 0.5 to 1.
    assert oracle_impurity(everything, concepts, seed=0) == pytest.approx(10**0.5 / 4, abs=0.05)


@pytest.mark.parametrize(
    ("before", "after", "grade"),
    [
        (0.2, 0.89, "good"),
        (0.9, 0.91, "good"),
        (0.2, 0.6, "partial"),
        (0.2, 0.5, "bad"),
        (0.2, 0.21, "bad"),
    ],
)
def test_a_verdict_compares_the_corrected_accuracy_with_the_bayes_bound(before, after, grade):
    assert judge(before, after, bayes=0.9).grade == grade
