"""Cuts that keep a promise on new data, by exact binomial (Clopper-Pearson) bounds."""

import math

import numpy as np
from scipy.stats import binom

from conceptserve_runtime._common import Flags, Floats

#: How often, over draws of the validation data, a threshold is to keep its promise.
CONFIDENCE = 0.8
# Referral takes the best of many cuts, so each has to meet a stricter bound.
_CONFIDENCE_OF_ONE_CUT = 0.9


def sensitivity_cut(scores: Floats, sensitivity: float) -> tuple[float, float]:
    """Returns the highest cut that finds that share of a class, and how sure that is.

    `scores` are the class's probabilities for its own cases. With too few of them for
    `CONFIDENCE`, the cut is the lowest score.
    """
    # The cut at the (k + 1)th lowest score fails if at most k cases fall in the share to be missed.
    sure = binom.sf(np.arange(len(scores)), len(scores), 1 - sensitivity)
    missed = max(int(np.sum(sure >= CONFIDENCE)) - 1, 0)
    return float(np.sort(scores)[missed]), float(sure[missed])


def cases_needed(sensitivity: float, confidence: float = CONFIDENCE) -> int:
    """The fewest cases of a class that can show that sensitivity."""
    return math.ceil(math.log1p(-confidence) / math.log(sensitivity))


def error_cut(probabilities: Floats, is_wrong: Flags, max_error: float) -> float | None:
    """Returns the lowest probability to accept, so that at most `max_error` of those are wrong."""
    order = np.argsort(-probabilities, kind="stable")
    ranked, wrong = probabilities[order], is_wrong[order].cumsum()
    is_safe = binom.cdf(wrong, np.arange(1, len(order) + 1), max_error)
    # A cut cannot part rows of equal probability.
    ends = (is_safe <= 1 - _CONFIDENCE_OF_ONE_CUT) & (np.diff(ranked, append=-1) < 0)
    return float(ranked[np.flatnonzero(ends)[-1]]) if ends.any() else None


def answers_needed(max_error: float, error_rate: float = 0) -> int | None:
    """The fewest accepted answers that show `max_error`, if that share of them is wrong."""
    counts = np.unique(np.geomspace(1, 1e9, 20_000).round())
    chance = binom.cdf(np.round(error_rate * counts), counts, max_error)
    enough = counts[chance <= 1 - _CONFIDENCE_OF_ONE_CUT]
    return int(enough[0]) if len(enough) and error_rate < max_error else None
