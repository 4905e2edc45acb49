"""95% intervals from resampling the samples. They leave out the variation between trainings."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import Floats

_RESAMPLES = 400
_AT_ONCE = 50

Interval = tuple[float, float]


def intervals(
    per_sample: Mapping[str, NDArray[np.float64]], truth: Floats, probs: Floats, seed: int
) -> dict[str, Interval]:
    """For the mean of each of `per_sample`, and for the mean concept AUC if there is one."""
    random, size = np.random.default_rng([seed, 2]), len(truth)
    draws: dict[str, list[NDArray[np.float64]]] = {
        name: [] for name in (*per_sample, "concept_auc")
    }
    for _ in range(_RESAMPLES // _AT_ONCE):
        # How often each sample is drawn, in each resample.
        counts = random.multinomial(size, np.full(size, 1 / size), _AT_ONCE).T.astype(np.float64)
        for name, values in per_sample.items():
            draws[name].append(values @ counts / size)
        draws["concept_auc"].append(weighted_concept_auc(truth, probs, counts))

    found = {}
    for name, parts in draws.items():
        if len(finite := (values := np.concatenate(parts))[np.isfinite(values)]):
            low, high = np.quantile(finite, (0.025, 0.975)).clip(0, 1).tolist()
            found[name] = (low, high)
    return found


def weighted_concept_auc(
    truth: Floats, probs: Floats, counts: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The mean concept AUC under each column of `counts`; one sort serves all the columns."""
    total, defined = np.zeros((2, counts.shape[1]))
    for present, scores in zip(truth.T, probs.T, strict=True):
        negatives, positives = np.flatnonzero(present <= 0.5), np.flatnonzero(present > 0.5)
        negatives = negatives[scores[negatives].argsort()]
        below = np.zeros((len(negatives) + 1, counts.shape[1]))
        np.cumsum(counts[negatives], axis=0, out=below[1:])
        # A tie counts half.
        left = np.searchsorted(scores[negatives], scores[positives], "left")
        right = np.searchsorted(scores[negatives], scores[positives], "right")
        wins = (counts[positives] * (below[left] + below[right])).sum(axis=0) / 2
        pairs = counts[positives].sum(axis=0) * below[-1]
        total += wins / np.maximum(pairs, 1)
        defined += pairs > 0
    mean: NDArray[np.float64] = total / np.where(defined > 0, defined, np.nan)
    return mean
