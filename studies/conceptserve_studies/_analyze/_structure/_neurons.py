"""Neuron analysis: Xuanyuan et al., "Global Concept-Based Interpretability for Graph Neural
Networks via Neuron Analysis", AAAI 2023.

For each neuron of the last round, a beam search finds the formula over a node's properties that
scores best: its IoU with the active nodes, times the share of the activation that lies inside it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Pixels, track
from conceptserve_runtime._inputs import Graph
from .._results import Neuron
from ._clusters import some_rows
from ._motifs import Nodes

_BEAM, _LONGEST, _SHOWN = 10, 3, 8
# A neuron is active above one of these shares of its highest values.
_LEVELS = np.array([0.02, 0.15, 0.3, 0.5], np.float32)
# What a further term must add to the score.
_LEAST_GAIN = 0.02
# A neuron that is active nearly everywhere matches any formula that nearly always holds.
_MOST_ACTIVE = 0.5
_MOST_FEATURES = 64
_DEGREES = (2, 3, 4, 5)


class _Formula(NamedTuple):
    """A property, and others that are joined to it from the left: (is it "and", which)."""

    score: float
    terms: tuple[tuple[bool, int], ...]

    def holds(self, properties: Floats) -> Floats:
        result: Floats = np.ones(len(properties), np.float32)
        for is_and, column in self.terms:
            result = (np.minimum if is_and else np.maximum)(result, properties[:, column])
        return result

    def text(self, names: Sequence[str]) -> str:
        text = names[self.terms[0][1]]
        for at, (is_and, column) in enumerate(self.terms[1:], start=1):
            before = f"({text})" if at > 1 and is_and != self.terms[at - 1][0] else text
            text = f"{before} {'and' if is_and else 'or'} {names[column]}"
        return text


def explain_neurons(
    train: Nodes, held_out: Nodes, feature_names: Sequence[str]
) -> tuple[list[Neuron], list[list[Pixels]]]:
    """Returns the neurons that a formula tells best, and pictures of their most active nodes."""
    values = np.vstack([graph.nodes for graph in train.graphs])
    tests = list(_feature_tests(values, feature_names))
    (names, of_train), (_, of_held_out) = (_properties(each, tests) for each in (train, held_out))
    rows, highest = some_rows(len(of_train)), np.quantile(train.states, 0.995, axis=0)
    drawn, found = of_train[rows], dict[bytes, tuple[_Formula, int, Floats]]()
    for neuron in track(np.flatnonzero(highest > 0).tolist(), "Neurons", int((highest > 0).sum())):
        activation, levels = train.states[rows, neuron], highest[neuron] * _LEVELS
        levels = levels[(activation[:, None] > levels).mean(axis=0) <= _MOST_ACTIVE]
        if len(levels):
            formula = _search(drawn, activation, levels)
            nodes = formula.holds(drawn).tobytes()
            if nodes not in found or formula > found[nodes][0]:
                found[nodes] = formula, neuron, levels

    neurons, pictures = [], []
    for formula, neuron, levels in sorted(found.values(), key=lambda each: -each[0].score)[:_SHOWN]:
        weights = _weights(held_out.states[:, neuron], levels)
        score = _scores(formula.holds(of_held_out) @ weights, weights.sum(axis=0))
        neurons.append(Neuron(neuron, formula.text(names), float(score)))
        pictures.append(train.examples((-train.states[:, neuron]).argsort()))
    return neurons, pictures


def _search(properties: Floats, activation: Floats, levels: Floats) -> _Formula:
    weights = _weights(activation, levels)
    totals, alone = weights.sum(axis=0), properties.T @ weights
    beam = [best := _Formula(-1, ())]
    for _ in range(_LONGEST):
        longer: list[_Formula] = []
        for formula in beam:
            inside = formula.holds(properties)[:, None] * weights
            both = properties.T @ inside
            joined = {True: both, False: inside.sum(axis=0) + alone - both}
            for is_and in (True, False)[: 1 + bool(formula.terms)]:
                scores = enumerate(_scores(joined[is_and], totals).tolist())
                longer += (_Formula(s, (*formula.terms, (is_and, at))) for at, s in scores)
        beam = sorted(longer, key=lambda each: -each.score)[:_BEAM]
        best = beam[0] if beam[0].score >= best.score + _LEAST_GAIN else best
    return best


def _weights(activation: Floats, levels: Floats) -> Floats:
    """For each node: 1, its activation, and whether that is above each level."""
    columns = np.ones_like(activation), activation, activation[:, None] > levels
    return np.column_stack(columns).astype(np.float32)


def _scores(sums: Floats, totals: Floats) -> Floats:
    """From the sums of `_weights` over the nodes for which each formula holds, and over all."""
    overlap = sums[..., 2:] / (sums[..., :1] + totals[2:] - sums[..., 2:]).clip(1)
    scores: Floats = overlap.max(axis=-1) * sums[..., 1] / max(totals[1], 1e-9)
    return scores


def _feature_tests(values: Floats, names: Sequence[str]) -> Iterator[tuple[str, int, float]]:
    """Yields a test's words, and the column that is above a threshold where it holds."""
    for at in np.flatnonzero(np.ptp(values, axis=0))[:_MOST_FEATURES].tolist():
        name, column = names[at] if names else f"feature {at + 1}", values[:, at]
        if np.isin(column, (0, 1)).all():
            yield name, at, 0
        else:
            cuts = np.unique(np.quantile(column, (0.25, 0.5, 0.75), method="lower")).tolist()
            yield from ((f"{name} > {cut:.3g}", at, cut) for cut in cuts)


def _properties(nodes: Nodes, tests: Sequence[tuple[str, int, float]]) -> tuple[list[str], Floats]:
    """Names the properties and their opposites, and says [nodes, properties] which hold."""

    def of_graph(graph: Graph) -> dict[str, Flags]:
        adjacency = graph.adjacency()
        degrees, triangles = adjacency.sum(axis=1), (adjacency @ adjacency * adjacency).sum(axis=1)
        own = {words: graph.nodes[:, at] > cut for words, at, cut in tests}
        own |= {f"degree {degree}+": degrees >= degree for degree in _DEGREES}
        own["in a triangle"] = triangles > 0
        return own | {f"next to [{name}]": adjacency @ flags > 0 for name, flags in own.items()}

    tables = list(map(of_graph, nodes.graphs))
    holds = np.vstack([np.column_stack([*table.values()]) for table in tables])
    names = [*tables[0], *(f"not {name}" for name in tables[0])]
    return names, np.hstack([holds, ~holds]).astype(np.float32)
