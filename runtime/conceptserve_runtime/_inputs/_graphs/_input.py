"""The graph input: from a file to the encoder's array, in batches of any mix of sizes."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from conceptserve_runtime._bundle import GraphFormat
from conceptserve_runtime._common import Inputs, quoted
from .._kind import InputKind, Occlusions, Prepared, Preview, Spot, padded_stack
from ._drawing import draw_graph
from ._graph import LEADING, Graph
from ._node_link import MAX_EDGES, MAX_GRAPH_BYTES, MAX_NODES, read_graph, refusal

_QUICK_BYTES = 100_000
# Marks run the encoder once for each node. Past this many rows or values in all, neighbours share
# a run.
_MARKED_ROWS, _MARKED_VALUES, _LEAST_RUNS = 100_000, 10_000_000, 8


class GraphInput(InputKind):
    """A graph. Its array has a row for each node and each arc, so its length varies."""

    name, noun, dtype = "graph", "a graph", np.float32
    is_fixed, has_occlusions = False, True
    default_backbone = "gin"

    def __init__(self, graph: GraphFormat) -> None:
        self.format = graph
        self.shape = [0, LEADING + max(graph.node_features, graph.edge_features)]

    @property
    def graph_shape(self) -> list[int | None]:
        return [None, self.shape[1]]

    @property
    def fields(self) -> dict[str, Any]:
        return {"graph": self.format}

    def prepare(
        self, given: bytes, frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        array = (graph := self._fitted(read_graph(given))).array()
        # Of the array: a node's name and a file's other attributes are no part of the input.
        return Prepared(array, hashlib.sha256(array.data).hexdigest(), names=graph.names)

    def graph_of(self, array: Inputs) -> Graph:
        """Reads one prepared array again."""
        return Graph.of(array, self.format.node_features, self.format.edge_features)

    def stack(self, arrays: Sequence[Inputs]) -> Inputs:
        return padded_stack(arrays)

    def synthetic(self, count: int) -> Inputs:
        random = np.random.default_rng(0)

        def ring(size: int) -> Inputs:
            ends = np.stack([np.arange(size), np.roll(np.arange(size), 1)], axis=1)
            nodes = random.integers(0, 2, (size, self.format.node_features))
            edges = random.integers(0, 2, (size, self.format.edge_features))
            arcs = np.vstack([ends, ends[:, ::-1]])
            return Graph(nodes.astype(np.float32), arcs, np.tile(edges, (2, 1))).array()

        return self.stack([ring(3 + 4 * (at % 4)) for at in range(count)])

    def blank(self, count: int) -> Inputs:
        return self.synthetic(1).repeat(count, axis=0)

    def check(self, synthetic: Inputs) -> None:
        import_module("scipy.sparse.csgraph")  # So that the first drawing does not wait for it.

    def describe(self) -> dict[str, Any]:
        limits = {"max_nodes": MAX_NODES, "max_edges": MAX_EDGES, "max_bytes": MAX_GRAPH_BYTES}
        return self.format.model_dump() | limits

    def summary(self) -> str:
        nodes, edges = self.format.node_features, self.format.edge_features
        noun = "a directed graph" if self.format.directed else self.noun
        return f"{noun}, with {nodes} feature{'s' * (nodes != 1)} on a node and {edges} on an edge"

    def is_quick(self, given: bytes) -> bool:
        return len(given) <= _QUICK_BYTES

    def preview(self, prepared: Prepared) -> Preview:
        drawn = draw_graph(replace(self.graph_of(prepared.array), names=prepared.names))
        places = zip(prepared.names, drawn.places.tolist(), strict=True)
        return Preview(drawn.pixels, [Spot(name, x, y, drawn.radius) for name, (x, y) in places])

    def occlusions(self, prepared: Prepared) -> Occlusions:
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        graph = self.graph_of(prepared.array)
        affordable = min(_MARKED_ROWS // len(prepared.array), _MARKED_VALUES // prepared.array.size)
        runs = min(len(graph), max(affordable, _LEAST_RUNS))
        # In this order, nodes that are near in the graph are near in the list.
        order = reverse_cuthill_mckee(graph.adjacency(), symmetric_mode=True)
        run_of = order.argsort() * runs // len(graph)
        copies = [graph.only(run_of != run).array() for run in range(runs)]
        return Occlusions(self.stack([prepared.array, *copies]), run_of)

    def _fitted(self, graph: Graph) -> Graph:
        wanted = self.format
        if not len(graph.arcs):
            graph = replace(graph, arc_features=np.zeros((0, wanted.edge_features), np.float32))
        for part, has, takes in (
            ("node", graph.nodes.shape[1], wanted.node_features),
            ("edge", graph.arc_features.shape[1], wanted.edge_features),
        ):
            if has != takes:
                raise refusal(
                    f"has {has} `features` on each {part}, and the model takes {takes}.",
                    "WRONG_FEATURE_COUNT",
                )
        names = zip(graph.feature_names, wanted.feature_names, strict=False)
        for number, (own, expected) in enumerate(names, start=1):
            if own != expected:
                raise refusal(
                    f"has {quoted(own)} as its feature number {number}, and the model takes "
                    f"{quoted(expected)} there.",
                    "UNKNOWN_FEATURE",
                )
        if not wanted.directed and graph.is_directed():
            raise refusal(
                "is directed, and the model was trained on graphs that are not. If the direction "
                "means nothing, set `directed` to false.",
                "GRAPH_DIRECTED",
            )
        return graph


def fit_graph_format(graphs: Iterable[Graph]) -> GraphFormat:
    """Finds the features that most of the training graphs have, and whether any is directed."""
    of_nodes, of_edges = Counter[int](), Counter[int]()
    names, is_directed = Counter[tuple[str, ...]](), False
    for graph in graphs:
        of_nodes[graph.nodes.shape[1]] += 1
        of_edges[graph.arc_features.shape[1]] += bool(len(graph.arcs))
        names[graph.feature_names] += 1
        is_directed = is_directed or graph.is_directed()
    count = of_nodes.most_common(1)[0][0]
    return GraphFormat(
        node_features=count,
        edge_features=of_edges.most_common(1)[0][0],
        directed=is_directed,
        feature_names=next((each for each, _ in names.most_common() if len(each) == count), ()),
    )
