"""The backbone for graphs: GIN with edge features.

After Xu et al., "How Powerful are Graph Neural Networks?", ICLR 2019, and Hu et al., "Strategies
for Pre-training Graph Neural Networks", ICLR 2020.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import GraphFormat
from conceptserve_runtime._inputs import ARC, LEADING, NODE
from ._builders import Standardise
from ._stateful import StatefulBackbone

Reduction = Literal["sum", "amax"]
#: How each joins a node's messages. A sum can count, and a maximum is alike at any size.
GRAPH_BACKBONES: dict[str, Reduction] = {"gin": "sum", "gin-max": "amax"}


class GraphBackbone(StatefulBackbone):
    """Passes messages along the arcs, one round for each of `widths`, and pools the nodes.

    A batch runs as one graph, whose parts no arc joins. So padding costs nothing, and no graph
    changes another's features.
    """

    def __init__(self, graph: GraphFormat, widths: Sequence[int], reduction: Reduction) -> None:
        super().__init__()
        self.reduction = reduction
        self.nodes = _Embedding(graph.node_features, widths[0])
        self.edges = _Embedding(graph.edge_features, widths[0])
        self.rounds = nn.ModuleList(
            _Round(widths[0], before, after, reduction, directed=graph.directed)
            for before, after in pairwise([widths[0], *widths])
        )
        self.usual_size: Tensor = nn.Buffer(torch.tensor(1.0))

    def fit(self, graphs: Sequence[Tensor]) -> None:
        """Takes its scales from training graphs, each [rows, columns]."""
        rows = torch.cat(list(graphs))
        self.nodes.fit(rows[rows[:, 0] == NODE])
        self.edges.fit(rows[rows[:, 0] == ARC])
        self.usual_size = (rows[:, 0] == NODE).sum() / len(graphs)

    def with_states(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the features, and the last state of every node [nodes of the batch, width]."""
        rows, length = inputs.flatten(0, 1), inputs.shape[1]
        is_node = rows[:, 0] == NODE
        node_rows, arc_rows = is_node.nonzero()[:, 0], (rows[:, 0] == ARC).nonzero()[:, 0]
        torch._check(node_rows.shape[0] > 0)  # Or batch norm could not be exported.
        sizes = is_node.reshape(-1, length).sum(dim=1)
        firsts = (sizes.cumsum(0) - sizes).index_select(0, arc_rows // length)
        arcs = rows.index_select(0, arc_rows)
        sources, targets = (arcs[:, column].long() + firsts for column in (1, 2))

        h, edges = self.nodes(rows.index_select(0, node_rows)), self.edges(arcs)
        for layer in self.rounds:
            h = layer(h, edges, sources, targets)
        owners, nothing = node_rows // length, h.new_zeros(inputs.shape[0], h.shape[1])
        pooled = [_gathered(nothing, owners, h, "amax")]
        if self.reduction == "sum":
            pooled.append(_gathered(nothing, owners, h, "sum") / self.usual_size)
        return torch.cat(pooled, dim=1), h


class _Embedding(nn.Module):
    """Turns the features of nodes' or arcs' rows into vectors, even if they have none."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        # With the column of the rows' kind, which is the same in all.
        self.columns = [0, *range(LEADING, LEADING + features)]
        self.normalise, self.layer = Standardise(features + 1), nn.Linear(features + 1, width)

    def fit(self, rows: Tensor) -> None:
        values = rows[:, self.columns]
        self.normalise.fit(values)
        # Divided by its spread, the flag of a rare element would outweigh all the others.
        self.normalise.std[((values == 0) | (values == 1)).all(dim=0)] = 1

    def forward(self, rows: Tensor) -> Tensor:
        vectors: Tensor = self.layer(self.normalise(rows[:, self.columns]))
        return vectors


class _Round(nn.Module):
    """One round of messages. In a directed graph, those against the arcs are kept apart."""

    def __init__(
        self, of_edges: int, before: int, after: int, reduction: Reduction, *, directed: bool
    ) -> None:
        super().__init__()
        self.reduction, self.directed = reduction, directed
        self.edge = nn.Linear(of_edges, before)
        self.update = nn.Sequential(
            nn.Linear((2 + directed) * before, after),
            nn.BatchNorm1d(after),
            nn.ReLU(),
            nn.Linear(after, after),
            nn.BatchNorm1d(after),
            nn.ReLU(),
        )

    def forward(self, h: Tensor, edges: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        along, parts = self.edge(edges), [h]
        for senders, receivers in [(sources, targets), (targets, sources)][: 1 + self.directed]:
            messages = (h.index_select(0, senders) + along).relu()
            parts.append(_gathered(torch.zeros_like(h), receivers, messages, self.reduction))
        updated: Tensor = self.update(torch.cat(parts, dim=1))
        return updated


def _gathered(zeros: Tensor, places: Tensor, values: Tensor, reduction: Reduction) -> Tensor:
    """Joins the rows of `values`, which are not negative, that have the same place."""
    # Not `index_add`: ONNX Runtime's ScatterND adds on several threads at once, and loses terms.
    return zeros.scatter_reduce(0, places[:, None].expand_as(values), values, reduction)
