"""A graph's nodes and arcs, and their form in the encoder's array.

The array has a row for each node, in the file's order, and then one for each arc:

    NODE  0       0       the node's features
    ARC   source  target  the edge's features

Rows of zeros fill it up to the longest in its batch.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices, Inputs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NODE, ARC = 1, 2
#: The columns before the features.
LEADING = 3


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes, and arcs between them. An edge with no direction is two arcs, one each way."""

    nodes: Floats  # [n, node features]
    arcs: Indices  # [m, 2], from a node's position to another's
    arc_features: Floats  # [m, edge features]
    #: What a drawing calls each node. Empty for a graph that came from no file.
    names: tuple[str, ...] = ()
    #: What the file calls the nodes' features, if it says.
    feature_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, array: Inputs, node_features: int, edge_features: int) -> Self:
        """Reads one array again."""
        nodes, arcs = (array[array[:, 0] == kind].astype(np.float32) for kind in (NODE, ARC))
        return cls(
            nodes[:, LEADING : LEADING + node_features],
            arcs[:, 1:LEADING].astype(np.int64),
            arcs[:, LEADING : LEADING + edge_features],
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def array(self) -> Floats:
        """Returns the encoder's array."""
        (count, of_node), of_edge = self.nodes.shape, self.arc_features.shape[1]
        array = np.zeros((count + len(self.arcs), LEADING + max(of_node, of_edge)), np.float32)
        array[:count, 0], array[count:, 0] = NODE, ARC
        array[:count, LEADING : LEADING + of_node] = self.nodes
        array[count:, 1:LEADING] = self.arcs
        array[count:, LEADING : LEADING + of_edge] = self.arc_features
        return array

    def is_directed(self) -> bool:
        """Whether any arc lacks a like one that leads back."""
        there, back = (
            np.hstack([ends, self.arc_features]) for ends in (self.arcs, self.arcs[:, ::-1])
        )
        return not np.array_equal(there[np.lexsort(there.T)], back[np.lexsort(back.T)])

    def adjacency(self) -> "csr_array":
        """Returns [n, n], with 1 for two nodes that an arc joins in either direction."""
        from scipy.sparse import csr_array

        ends = np.unique(np.vstack([self.arcs, self.arcs[:, ::-1]]), axis=0)
        ends = ends[ends[:, 0] != ends[:, 1]].astype(np.int32)
        return csr_array((np.ones(len(ends), np.float32), ends.T), shape=(len(self),) * 2)

    def only(self, is_kept: Flags) -> Self:
        """Returns these nodes, with the arcs between them."""
        within, positions = is_kept[self.arcs].all(axis=1), is_kept.cumsum() - 1
        return replace(
            self,
            nodes=self.nodes[is_kept],
            arcs=positions[self.arcs[within]],
            arc_features=self.arc_features[within],
            names=tuple(name for name, kept in zip(self.names, is_kept, strict=False) if kept),
        )
