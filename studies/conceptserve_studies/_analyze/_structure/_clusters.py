"""Clusters a backbone's states."""

import warnings

import numpy as np
from sklearn.cluster import KMeans

from conceptserve_runtime._common import Floats, Indices

_MOST_FITTED = 20_000


def some_rows(count: int) -> Indices:
    """Returns a fixed draw of as many of `count` rows as a fit needs."""
    return np.random.default_rng(0).permutation(count)[:_MOST_FITTED]


def clustered(states: Floats, count: int) -> KMeans:
    """Finds `count` clusters. Some stay empty if there are fewer distinct states."""
    drawn = states[some_rows(len(states))]
    with warnings.catch_warnings(action="ignore"):
        return KMeans(min(count, len(drawn)), n_init=3, random_state=0).fit(drawn)
