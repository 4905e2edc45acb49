"""The cuts keep their promises on the population that the validation data was drawn from."""

import numpy as np
import pytest

from conceptserve_export._operating._bounds import (
    CONFIDENCE,
    answers_needed,
    cases_needed,
    error_cut,
    sensitivity_cut,
)
from conceptserve_export._operating._ranges import feature_ranges


@pytest.mark.parametrize(("cases", "sensitivity"), [(16, 0.9), (60, 0.9), (350, 0.9), (200, 0.98)])
def test_a_threshold_keeps_its_sensitivity_as_often_as_it_says(cases, sensitivity):
    random = np.random.default_rng(cases)
    # Of uniform scores, a cut finds exactly 1 - cut.
    cuts, said = np.transpose(
        [sensitivity_cut(random.random(cases), sensitivity) for _ in range(1000)]
    )
    assert said[0] >= CONFIDENCE
    assert np.mean(1 - cuts >= sensitivity) == pytest.approx(said[0], abs=0.04)


def test_the_margin_shrinks_with_more_cases():
    found = [1 - sensitivity_cut(np.linspace(0, 1, n), 0.9)[0] for n in (30, 300, 3000)]
    assert found[0] > found[1] > found[2] > 0.9
    assert found[2] < 0.91


@pytest.mark.parametrize("sensitivity", [0.5, 0.9, 0.95, 0.99])
def test_the_cases_needed_are_the_fewest_that_are_enough(sensitivity):
    needed = cases_needed(sensitivity)
    fewer, enough = (sensitivity_cut(np.ones(n), sensitivity)[1] for n in (needed - 1, needed))
    assert fewer < CONFIDENCE <= enough


@pytest.mark.parametrize("samples", [400, 1300])
def test_accepted_answers_stay_within_the_error_and_most_that_can_be_are_accepted(samples):
    random, errors = np.random.default_rng(samples), []
    for _ in range(300):
        sureness = random.uniform(0.5, 1, samples)
        cut = error_cut(sureness, random.random(samples) > sureness, 0.1)
        errors.append(0 if cut is None else (1 - cut) / 2)
    assert np.mean(np.array(errors) <= 0.1) > 0.85
    assert np.median(errors) > 0.06


def test_a_cut_does_not_part_equal_probabilities():
    is_wrong = np.arange(100) >= 50
    assert error_cut(np.full(100, 0.9), is_wrong, 0.1) is None
    assert error_cut(np.where(is_wrong, 0.6, 0.9), is_wrong, 0.1) == 0.9


def test_the_answers_needed_are_the_fewest_that_are_enough():
    needed = answers_needed(0.1)
    cuts = [error_cut(np.ones(n), np.zeros(n, bool), 0.1) for n in (needed - 1, needed)]
    assert cuts == [None, 1]
    assert answers_needed(0.1, 0.05) > needed
    assert answers_needed(0.1, 0.1) is None


@pytest.mark.parametrize("rows", [30, 300, 3000])
def test_ordinary_values_are_seldom_far_outside_the_range_of_any_number_of_rows(rows):
    random = np.random.default_rng(rows)
    names = [f"x{number}" for number in range(50)]
    ranges = feature_ranges(names, random.standard_normal((rows, 50), np.float32), {})
    low, high = np.transpose([(each.refer_below, each.refer_above) for each in ranges.values()])
    new = random.standard_normal((2000, 50))
    assert np.mean((new < low) | (new > high)) < 0.004
    assert high.max() < 6.5


def test_a_long_tail_excuses_no_negative_value():
    rows = np.float32([[0.1, 1], [63, 0], [np.nan, 1], [1, 0]]).repeat(500, axis=0)
    ranges = feature_ranges(["bilirubin", "ward::north"], rows, {})
    assert list(ranges) == ["bilirubin"]
    limits = ranges["bilirubin"]
    assert (limits.lowest, limits.highest, limits.refer_below) == (0.1, 63, 0)
    assert limits.refer_above == pytest.approx(69.29)
