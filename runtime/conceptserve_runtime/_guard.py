"""The guard: weighs the model against the corrections, so a wrong model cannot outvote them.

Its constants were chosen on validation data, under the shifts of `benchmarks.guard --develop`.
"""

import numpy as np

from conceptserve_runtime._arrays import Floats

# The shift score is 0 at the 95th percentile of validation inputs, and 1 at the 99.5th.
SHIFTED_ABOVE = 0.5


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
    and `evidence` are the evidence classifier's. `shift_score` is [N, 1].
    """
    # Is the model reliable on this input? Never certainly: the score misses some shifts.
    w = 1 / (1 + np.exp(np.minimum(np.maximum(4 * shift_score - 5, -5), 2.5)))
    likelihood = evidence / prior
    foreseen = w * (before * likelihood).sum(axis=1, keepdims=True)
    trust = foreseen / (foreseen + 1 - w)
    hedged = trust * after + (1 - trust) * evidence + 0.001 / before.shape[1]
    # Bayes' rule, with the evidence counted 1.25 times.
    update = (w * before + (1 - w) * prior) * likelihood * np.sqrt(np.sqrt(likelihood))
    answer = hedged**head_weight * update ** (1 - head_weight)
    return answer / answer.sum(axis=1, keepdims=True), trust[:, 0]
