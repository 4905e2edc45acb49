"""The guard: weighs the model against the corrections, so a wrong model cannot outvote them."""

import numpy as np

from conceptserve_runtime._arrays import Floats

# The shift score is 0 at the 95th percentile of validation inputs, and 1 at the 99.5th.
SHIFTED_ABOVE = 0.5


def guard(
    before: Floats, after: Floats, evidence: Floats, prior: Floats, shift_score: Floats
) -> tuple[Floats, Floats]:
    """The guarded class probabilities [N, L], and how far the model was trusted [N].

    `before` and `after` are the head's probabilities without and with the corrections; `prior`
    and `evidence` are the evidence classifier's. `shift_score` is [N, 1].
    """
    familiar = 1 - np.clip(shift_score, 0, 1)
    w = 1 / (1 + np.exp(1 - 6 * familiar))
    likelihood = evidence / prior
    foreseen = w * (before * likelihood).sum(axis=1, keepdims=True)
    trust = foreseen / (foreseen + 1 - w)
    hedged = trust * after + (1 - trust) * evidence
    update = (w * before + (1 - w) * prior) * likelihood
    answer = np.sqrt((hedged + 0.001 / before.shape[1]) * update)
    return answer / answer.sum(axis=1, keepdims=True), trust[:, 0]
