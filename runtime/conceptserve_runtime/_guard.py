"""The guard: weighs the model against the corrections, so a wrong model cannot outvote them.

Its constants were chosen on validation data, under the shifts of `benchmarks.guard --develop`.
"""

import math

import numpy as np

from conceptserve_runtime._arrays import Floats, normalised

# The shift score is 0 at the 95th percentile of validation inputs, and 1 at the 99.5th.
SHIFTED_ABOVE = 0.5


@np.errstate(all="ignore")  # The caller refuses an answer that is not finite.
def guard(
    before: Floats,
    after: Floats,
    evidence: Floats,
    prior: Floats,
    shift_score: Floats,
    head_weight: float,
) -> tuple[Floats, Floats]:
    """The guarded class probabilities [N, L], and how far the model was trusted [N].

    `before` and `after` are the head's probabilities without and with the corrections; `prior`
    and `evidence` are the evidence classifier's. `shift_score` is [N, 1]. Leading axes broadcast.

        likelihood = evidence / prior
        trust      = w * B / (w * B + 1 - w), where B = sum(before * likelihood)
        hedged     = trust * after + (1 - trust) * evidence + 0.001 / L
        update     = (w * before + (1 - w) * prior) * likelihood ** 1.25
        answer     = normalise(hedged ** head_weight * update ** (1 - head_weight))

    A ranking runs this on hundreds of rows, so it works in place and avoids general powers.
    """
    w = _reliability(shift_score)
    doubt, believed = 1 - w, w * before
    likelihood = evidence / prior
    foreseen = np.vecdot(believed, likelihood)[..., None]
    trust = foreseen / (foreseen + doubt)
    answer = trust * after
    answer += (1 - trust) * evidence
    answer += 0.001 / before.shape[-1]
    if head_weight < 1:
        # Bayes' rule, with the evidence counted 1.25 times.
        update = np.sqrt(likelihood)
        np.sqrt(update, out=update)
        update *= likelihood
        update *= believed + doubt * prior
        update /= answer
        answer *= _power(update, 1 - head_weight)
    return normalised(answer), trust[..., 0]


def _reliability(shift_score: Floats) -> Floats | float:
    """Is the model reliable on this input? Never certainly: the score misses some shifts."""
    if shift_score.size == 1:  # The usual request, for which NumPy's calls are the whole cost.
        return 1 / (1 + math.exp(min(max(4 * shift_score.item() - 5, -5), 2.5)))
    reliability: Floats = 1 / (1 + np.exp(np.clip(4 * shift_score - 5, -5, 2.5)))
    return reliability


def _power(values: Floats, exponent: float) -> Floats:
    """In place. On most CPUs NumPy vectorises its logarithm and exponential, and not its power."""
    if exponent == 0.5 or values.size < 1000:
        values **= exponent
        return values
    np.log(values, out=values)
    values *= exponent
    return np.exp(values, out=values)
