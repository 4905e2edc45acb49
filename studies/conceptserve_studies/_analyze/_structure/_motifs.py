"""GCExplainer: Magister et al., "GCExplainer: Human-in-the-Loop Concept-based Explanations for
Graph Neural Networks", 2021.

A model here labels whole graphs, so the tree reads how many nodes a graph has in each cluster.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from conceptserve_runtime._common import Floats, Indices, Pixels
from conceptserve_runtime._inputs import Graph, draw_graph
from .._results import Motif, Motifs
from ._clusters import clustered

_EXAMPLES, _HOPS, _MOST_DRAWN, _SIDE = 5, 2, 40, 224
# Of the nodes nearest to a centre, this many are looked through for examples that differ.
_CANDIDATES = 200
_DEPTH, _LEAF = 6, 5


@dataclass(frozen=True)
class Nodes:
    """The nodes of some graphs, one graph after another."""

    graphs: Sequence[Graph]
    labels: Indices  # [graphs]
    states: Floats  # [nodes, width]

    @cached_property
    def owners(self) -> Indices:
        """Each node's graph."""
        return np.repeat(np.arange(len(self.graphs)), list(map(len, self.graphs)))

    def examples(self, ranked: Indices) -> list[Pixels]:
        """Draws the surroundings of the first few of these nodes that do not look alike."""
        pictures: dict[object, Pixels] = {}
        for graph, centre in islice(self._surroundings(ranked), _CANDIDATES):
            # Alike in their degrees and features, which is near enough to being the same.
            table = np.c_[centre, graph.adjacency().sum(axis=1), graph.nodes]
            if (looks := table[np.lexsort(table.T)].tobytes()) not in pictures:
                pictures[looks] = draw_graph(graph, _SIDE, centre).pixels
            if len(pictures) == _EXAMPLES:
                break
        return list(pictures.values())

    def _surroundings(self, nodes: Indices) -> Iterable[tuple[Graph, np.ndarray]]:
        for node in nodes.tolist():
            owner = self.owners[node]
            graph, first = self.graphs[owner], self.owners.searchsorted(owner)
            is_centre = np.arange(len(graph)) == node - first
            adjacency, nearness = graph.adjacency(), is_centre.astype(int)
            for _ in range(_HOPS):
                nearness += (nearness + adjacency @ nearness) > 0
            is_drawn = (nearness > 0) & ((-nearness).argsort().argsort() < _MOST_DRAWN)
            yield graph.only(is_drawn), is_centre[is_drawn]


def find_motifs(
    train: Nodes, held_out: Nodes, count: int, classes: Sequence[str]
) -> tuple[Motifs, list[list[Pixels]]]:
    """Clusters the training nodes. Also returns pictures of each cluster's most central nodes."""
    method = clustered(train.states, count)
    own = method.predict(train.states)
    counts = _counts(train, own, method.n_clusters)
    tree = DecisionTreeClassifier(max_depth=_DEPTH, min_samples_leaf=_LEAF, random_state=0)
    tree.fit(counts, train.labels)
    distances, motifs, pictures = method.transform(train.states), [], []
    for cluster in np.argsort(-tree.feature_importances_, kind="stable").tolist():
        if not len(members := np.flatnonzero(own == cluster)):
            continue
        present = {
            classes[label]: float((counts[train.labels == label, cluster] > 0).mean())
            for label in np.unique(train.labels)
        }
        importance = float(tree.feature_importances_[cluster])
        motifs.append(Motif(len(members) / len(own), importance, present))
        pictures.append(train.examples(members[distances[members, cluster].argsort()]))
    held_out_counts = _counts(held_out, method.predict(held_out.states), method.n_clusters)
    completeness = float(tree.score(held_out_counts, held_out.labels))
    of_none = float((held_out.labels == np.bincount(train.labels).argmax()).mean())
    return Motifs(completeness, of_none, motifs), pictures


def _counts(nodes: Nodes, clusters: Indices, cluster_count: int) -> Floats:
    counts = np.zeros((len(nodes.graphs), cluster_count), np.float32)
    np.add.at(counts, (nodes.owners, clusters), 1)
    return counts
