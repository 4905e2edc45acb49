"""Learns a graph of causes from labels, by the conditional entropies that its edges save."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
from scipy.stats import chi2

from conceptserve_runtime._common import Flags, Indices
from ._graph import depths, downstream

_MOST_CAUSES, _MOST_ROWS = 3, 10_000
_SIGNIFICANCE = 0.01
# With more nodes, trying every pair of them takes too long.
_MOST_PAIRED = 40


def learn_graph(states: Indices, depth: int) -> Flags:
    """Returns [cause, effect] from each row's states [N, nodes], where -1 is unknown.

    The last node is the label. No chain among the others has more than `depth` edges.
    """
    rows = np.random.default_rng(0).permutation(len(states))[:_MOST_ROWS]
    columns = np.ascontiguousarray(states[rows].T)
    matrix = np.zeros((len(columns),) * 2, bool)
    matrix[:-1, :-1] = _climb(columns[:-1], depth)
    matrix[_causes_of_label(columns), -1] = True
    return matrix


def _climb(columns: Indices, depth: int) -> Flags:
    """Adds, removes or turns round the edge that most improves the BIC, while one does."""
    nodes = range(len(columns))
    matrix = np.zeros((len(columns),) * 2, bool)

    @cache
    def gains(effect: int, causes: frozenset[int]) -> list[float]:
        """What it gains to add each node to the causes, or to remove it."""
        return [
            -_gain(columns, effect, [node], sorted(causes - {node}))
            if node in causes
            else _gain(columns, effect, [node], sorted(causes))
            if node != effect and len(causes) < _MOST_CAUSES
            else -math.inf
            for node in nodes
        ]

    # Bounded, since gains on different rows, where labels are missing, need not add up.
    for _ in range(4 * _MOST_CAUSES * len(columns)):
        causes = (frozenset(np.flatnonzero(column).tolist()) for column in matrix.T)
        # Rounded, so that the earlier column is the cause where the data cannot tell.
        gain = np.array([gains(*each) for each in enumerate(causes)]).T.round(4)
        reach, too_deep = downstream(matrix), depths(matrix)[:, None] + depths(matrix.T) >= depth
        toggles = np.where(~matrix & (reach.T | too_deep), 0, gain)
        best, changed = toggles.max(), matrix.copy()
        changed.flat[toggles.argmax()] ^= True
        for cause, effect in np.argwhere(matrix & (gain + gain.T > best + 1e-3)):
            turned = matrix.copy()
            turned[cause, effect], turned[effect, cause] = False, True
            has_cycle = (turned[cause] & reach[:, effect]).any()
            total = gain[cause, effect] + gain[effect, cause]
            if total > best and not has_cycle and depths(turned).max() <= depth:
                best, changed = total, turned
        if best <= 0:
            break
        matrix = changed
    return matrix


def _causes_of_label(columns: Indices) -> list[int]:
    """Leaves out only the nodes that say nothing of the label, once the best few are known.

    With many classes the BIC stops after two or three, and a correction of any other would be lost.
    """
    label, causes = len(columns) - 1, list[int]()
    while others := [node for node in range(label) if node not in causes]:
        sizes = (1, 2) if 1 < len(others) <= _MOST_PAIRED else (1,)  # A pair, for the likes of XOR.
        best = (
            max((_gain(columns, label, new, causes), new) for new in combinations(others, size))
            for size in sizes
        )
        if not (added := next((new for gain, new in best if gain > 0), None)):
            break
        causes += added

    def matters(node: int) -> bool:
        saved, _, freedom, rows = _test(columns, label, [node], [c for c in causes if c != node])
        return not rows or bool(freedom and chi2.sf(2 * saved, freedom) < _SIGNIFICANCE / label)

    for node in causes[::-1]:  # An early choice may have stood in for later ones.
        if not matters(node):
            causes.remove(node)
    return list(filter(matters, range(label))) if causes else list(range(label))


def _gain(columns: Indices, effect: int, new: Sequence[int], causes: Sequence[int]) -> float:
    saved, parameters, _, rows = _test(columns, effect, new, causes)
    return saved - parameters * math.log(rows + 1) / 2


def _test(
    columns: Indices, effect: int, new: Sequence[int], causes: Sequence[int]
) -> tuple[float, int, int, int]:
    """Returns the nats that `new` saves, its parameters and degrees of freedom, and the rows."""
    involved = columns[[*causes, *new, effect]]
    involved = involved[:, involved.min(axis=0) >= 0]
    if not (rows := involved.shape[1]):
        return 0, 0, 0, 0
    given, added, outcome = map(_codes, np.split(involved, [len(causes), -1]))
    shape = tuple(int(codes.max()) + 1 for codes in (given, added, outcome))
    cells = np.ravel_multi_index((given, added, outcome), shape)
    joint = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
    by_added, by_outcome = joint.sum(axis=2), joint.sum(axis=1)
    saved = _n_log_n(joint) + _n_log_n(by_added.sum(1)) - _n_log_n(by_added) - _n_log_n(by_outcome)
    splits, outcomes = (((seen > 0).sum(axis=1) - 1).clip(0) for seen in (by_added, by_outcome))
    return saved, int(splits.sum()) * (shape[2] - 1), int(splits @ outcomes), rows


def _codes(columns: Indices) -> Indices:
    """Numbers the combinations of states that occur."""
    codes = np.zeros(columns.shape[1], np.int64)
    for column in columns:
        codes = codes * (column.max() + 1) + column
        codes = (np.bincount(codes) > 0).cumsum()[codes] - 1
    return codes


def _n_log_n(counts: Indices) -> float:
    seen = counts[counts > 0]
    return float(seen @ np.log(seen))
