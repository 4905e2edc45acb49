"""Compiled rules as sums of products, which give each class's exact probability."""

from collections import defaultdict
from itertools import chain, count

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from ._compiling import MOST_PRODUCTS, CompiledRules, Diagram, too_large

#: Stands in for a probability of 0, whose log is not a number.
TINY = 1e-30
_FALSE, _TRUE = -1, -2


class Circuit(nn.Module):
    """Turns independent concepts and groups into class probabilities. It has no weights."""

    def __init__(self, rules: CompiledRules, schema: Schema) -> None:
        super().__init__()
        leaves: dict[int, list[int]] = {_FALSE: [], _TRUE: []}
        sums: dict[int, list[tuple[int, int]]] = {}
        heights: dict[int, int] = defaultdict(int)
        products = count(1)

        def visit(diagram: Diagram) -> int:
            if diagram.is_true() or diagram.is_false():
                return _TRUE if diagram.is_true() else _FALSE
            node: int = diagram.id
            if node in leaves or node in sums:
                return node
            if (states := rules.states_of(diagram)) is not None:
                leaves[node] = states
                return node
            pairs = [(visit(a), visit(b)) for a, b in diagram.elements() if not b.is_false()]
            if max(next(products) for _ in pairs) > MOST_PRODUCTS:
                raise too_large("The rules")
            sums[node], heights[node] = pairs, 1 + max(heights[n] for n in chain(*pairs))
            return node

        roots = [visit(rules.diagrams[label]) for label in schema.classes]
        # A layer is padded to its longest sum, so sums of very different lengths are kept apart.
        layers = defaultdict(list)
        for node, pairs in sums.items():
            layers[heights[node], len(pairs).bit_length() // 3].append(node)
        ordered = [layers[key] for key in sorted(layers)]
        row = {node: at for at, node in enumerate(chain(leaves, *ordered))}

        self.layers = nn.ModuleList(
            _Layer([[(row[a], row[b]) for a, b in sums[node]] for node in nodes])
            for nodes in ordered
        )
        chosen = torch.zeros(2 * len(schema.concepts), len(leaves))
        for node, states in leaves.items():
            chosen[states, row[node]] = 1
        exclusive = torch.from_numpy(schema.membership())[[g.exclusive for g in schema.groups]]
        self.chosen = nn.Buffer(chosen, persistent=False)
        self.constants = nn.Buffer(
            torch.tensor([n == _TRUE for n in leaves]).float(), persistent=False
        )
        self.roots = nn.Buffer(torch.tensor([row[root] for root in roots]), persistent=False)
        #: [K, K]: 1 for two members of an exclusive group, and for a member with itself.
        self.together = nn.Buffer(exclusive.T @ exclusive, persistent=False)
        self.alone = nn.Buffer(1 - exclusive.sum(dim=0) + TINY, persistent=False)

    def forward(self, present: Tensor, absent: Tensor) -> Tensor:
        """Returns the log of each class's probability [N, L], from the concepts' [N, K]."""
        shares = present / (present @ self.together + self.alone)
        values = (torch.cat([shares, absent], dim=1) @ self.chosen + self.constants).T
        for layer in self.layers:
            values = torch.cat([values, layer(values)])
        # Not a sum: the ONNX optimiser takes so small a number for 0, and drops it.
        return values.index_select(0, self.roots).T.clamp(min=TINY).log()


class _Layer(nn.Module):
    """Sums of products of two earlier rows. Row 0 holds zeros, and pads the shorter sums."""

    def __init__(self, sums: list[list[tuple[int, int]]]) -> None:
        super().__init__()
        padded = nn.utils.rnn.pad_sequence(list(map(torch.tensor, sums)), batch_first=True)
        self.shape = tuple(padded.shape[:2])
        self.left = nn.Buffer(padded[..., 0].flatten().clone(), persistent=False)
        self.right = nn.Buffer(padded[..., 1].flatten().clone(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        products: Tensor = values.index_select(0, self.left) * values.index_select(0, self.right)
        return products.reshape(*self.shape, -1).sum(dim=1)
