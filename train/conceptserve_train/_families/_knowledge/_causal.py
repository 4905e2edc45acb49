"""Causal CGM: Dominici et al., "Causal Concept Graph Models", ICLR 2025.

An effect adds its own reading of the input to what its causes say. A graph that is not given is
searched for before training, in place of being learned by gradients.
"""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags
from .._base import Batch, Family, FamilyOptions, Objective
from .._layers import EmbeddingPairs, mix
from ._graph import LONGEST_CHAIN, Edge, depths, downstream, edges_of, matrix_of, nodes_of
from ._structure import learn_graph
from ._variables import variables_of


class CausalOptions(FamilyOptions):
    #: Each cause and its effect. `TrainConfig.graph` fills it from a file; with none it is learned.
    edges: tuple[Edge, ...] = ()
    #: The longest chain of edges between concepts, in a graph that is learned.
    depth: int = Field(default=3, ge=1, le=LONGEST_CHAIN)
    embedding_size: int = Field(default=8, ge=1)
    #: Those of the label's network.
    hidden_units: int = Field(default=128, ge=1)
    #: How often training corrects a group, on average.
    intervention_rate: float = Field(default=0.5, ge=0, le=1)


class Causal(Family):
    """Concepts that cause each other and the label. A correction moves only what is downstream."""

    Options = CausalOptions
    fast_learners = ("mechanisms",)
    options: CausalOptions

    def __init__(self, schema: Schema, width: int, options: CausalOptions) -> None:
        super().__init__(schema, width, options)
        concepts, size = self.n_concepts, options.embedding_size
        self.concept_layer = nn.Linear(width, concepts)
        self.embeddings = EmbeddingPairs(width, concepts, size, "leakyrelu")
        self.mechanisms = _Mechanisms(concepts, size)
        self.label_network = nn.Sequential(
            nn.Linear(concepts * size, options.hidden_units),
            nn.LeakyReLU(),
            nn.Linear(options.hidden_units, self.n_classes),
        )
        self._variables, matrix = variables_of(schema), matrix_of(options.edges, nodes_of(schema))
        self._steps = int(depths(matrix[:-1, :-1]).max()) if options.edges else options.depth
        # The graph by concept columns, with the label last: the edges, and the chains of them.
        self.causes: Tensor = nn.Buffer(torch.zeros(concepts + 1, concepts + 1))
        self.reach: Tensor = nn.Buffer(torch.zeros(concepts + 1, concepts + 1))
        self._set_graph(matrix)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Walks the graph with nothing corrected. The context is what the input says of each."""
        own, context = self._read(h)
        return self._walk(context, own.sigmoid(), None)[0], context

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Walks the graph again below the corrections, and copies every other concept."""
        q = self._walk(context, q, (mask @ self.reach[:-1, :-1]) * (1 - mask) < 0.5)[1]
        return {"logits": self._label(context, q), "concepts": q}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the losses of all nodes, each from causes that are true at random."""
        own, context = self._read(batch.h)
        corrected = self._corrections(batch) > 0.5
        z, q = self._walk(context, torch.where(corrected, batch.concepts, own.sigmoid()), corrected)
        task_loss = objective.task(self._label(context, q), batch)
        return task_loss + self.options.concept_weight * objective.concept(z, batch)

    def _begin(self, train: Callable[[], Batch]) -> None:
        if not self.options.edges:
            batch = train()
            states = [_states(batch, list(each.columns)) for each in self._variables]
            states_and_label = torch.stack([*states, batch.labels], dim=1).numpy()
            self._set_graph(learn_graph(states_and_label, self.options.depth))

    def _manifest_fields(self, schema: Schema) -> dict[str, Any]:
        first = [*(each.columns[0] for each in self._variables), -1]
        edges = edges_of(self.causes[first][:, first].numpy() > 0, nodes_of(schema))
        return {"causes": tuple(edges), "causes_given": bool(self.options.edges)}

    def _set_graph(self, matrix: Flags) -> None:
        owner = {c: node for node, each in enumerate(self._variables) for c in each.columns}
        nodes = [*(owner[column] for column in range(self.n_concepts)), -1]
        for buffer, by_node in ((self.causes, matrix), (self.reach, downstream(matrix))):
            buffer.copy_(torch.from_numpy(by_node[nodes][:, nodes]))

    def _corrections(self, batch: Batch) -> Tensor:
        """Corrects few groups in some rows and most in others, as experts do."""
        rate, device = self.options.intervention_rate * self.training, batch.known.device
        lots = 2 * torch.rand(len(batch.known), 1, device=device) - 1
        draws = torch.rand(len(lots), len(self.membership), device=device)
        return (draws < rate + lots * min(rate, 1 - rate)).float() @ self.membership * batch.known

    def _read(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each concept's logit from the input alone, and that with the embeddings."""
        own = self.concept_layer(h)
        return own, torch.cat([own, self.embeddings(h).flatten(1)], dim=1)

    def _walk(self, context: Tensor, q: Tensor, fixed: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns each concept's logit given its causes, and the probabilities, unless `fixed`."""
        z = own = context[:, : self.n_concepts]
        pairs, causes = self._pairs(context), self.causes[:-1, :-1]
        for _ in range(self._steps):  # Each step settles the effects that are one edge deeper.
            z = own + self.mechanisms(mix(q, pairs), q, causes)
            q = z.sigmoid() if fixed is None else torch.where(fixed, q, z.sigmoid())
        return z, q

    def _label(self, context: Tensor, q: Tensor) -> Tensor:
        embeddings = mix(q, self._pairs(context)) * self.causes[:-1, -1:]
        logits: Tensor = self.label_network(embeddings.flatten(1))
        return logits

    def _pairs(self, context: Tensor) -> Tensor:
        return context[:, self.n_concepts :].reshape(-1, *self.embeddings.shape)


class _Mechanisms(nn.Module):
    """For each concept, a small network on the sum of its causes' embeddings."""

    def __init__(self, concepts: int, size: int) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.randn(concepts, size, size) / size**0.5)
        self.output = nn.Parameter(torch.zeros(concepts, size, 1))
        self.direct = nn.Parameter(torch.zeros(concepts, concepts))

    def forward(self, embeddings: Tensor, q: Tensor, causes: Tensor) -> Tensor:
        """Returns what the `causes` [K, K] add to each logit: exactly 0 where there are none."""
        sums = (embeddings.transpose(1, 2) @ causes).permute(2, 0, 1)  # [K, N, m]
        added = functional.leaky_relu(sums @ self.hidden) @ self.output
        return added.squeeze(2).T + (2 * q - 1) @ (self.direct * causes)


def _states(batch: Batch, columns: list[int]) -> Tensor:
    """A variable's state in each row, or -1."""
    concepts, is_known = batch.concepts[:, columns], batch.known[:, columns].all(dim=1)
    states = concepts.argmax(dim=1) if len(columns) > 1 else concepts[:, 0].round().long()
    return torch.where(is_known, states, -1)
