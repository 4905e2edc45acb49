"""DCR: Barbiero et al., "Interpretable Neural-Symbolic Concept Reasoning", ICML 2023.

It uses the product in place of the minimum, a penalty in place of competition for relevance, and
adds the soundness term of `_logic`.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Objective
from .._embedding._cem import CEMOptions
from .._layers import EmbeddingPairs, Scorer, mix
from . import _logic


class DCROptions(CEMOptions):
    intervention_rate: float = Field(default=0.75, ge=0, le=1)
    #: What each literal costs, and what a rule's holding for other classes does.
    length_weight: float = Field(default=0.01, ge=0)
    soundness_weight: float = Field(default=2.0, ge=0)


class DCR(Family):
    """From each concept's embedding, a network writes one rule a class; the concepts run it."""

    Options = DCROptions
    fast_learners = ("writer",)
    options: DCROptions

    def __init__(self, schema: Schema, width: int, options: DCROptions) -> None:
        super().__init__(schema, width, options)
        concepts, size = self.n_concepts, options.embedding_size
        self.embeddings = EmbeddingPairs(width, concepts, size, options.embedding_activation)
        self.scorer = Scorer(1 if options.shared_scorer else concepts, size)
        # For each class: the concept's role, and its relevance.
        self.writer = nn.Sequential(
            nn.Linear(size, 2 * size), nn.LeakyReLU(), nn.Linear(2 * size, 2 * self.n_classes)
        )

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Scores each pair of embeddings. The pairs are the context."""
        pairs = self.embeddings(h)
        return self.scorer(pairs), pairs.flatten(1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Writes each class's rule, and runs it on `q`."""
        present, absent = self._rules(context, q)
        return {
            "logits": _logic.log_truth(present, absent, q[:, None]),
            "rule_literals": _logic.literals(present, absent),
        }

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the rules' loss, with the concept, soundness and length terms."""
        z, context = self.score(batch.h)
        corrected = self.random_corrections(batch, self.options.intervention_rate).bool()
        q = torch.where(corrected, batch.concepts, z.sigmoid())
        present, absent = self._rules(context, q)
        true = _logic.log_truth(present, absent, q[:, None])

        own = torch.arange(len(q), device=q.device), batch.labels
        truth = batch.truth_or(q)
        unsound = _logic.unsoundness(present[own], absent[own], batch.labels, truth, batch)
        return (
            _logic.one_against_rest(true, _logic.log_falsity(true), batch, objective)
            + self.options.concept_weight * objective.concept(z, batch)
            + self.options.soundness_weight * unsound
            + self.options.length_weight * (present[own] + absent[own]).sum(dim=1).mean()
        )

    def _rules(self, context: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
        """Returns how strongly each class's rule needs each concept present, and absent."""
        c = mix(q, context.reshape(-1, *self.embeddings.shape))
        role, relevance = self.writer(c).sigmoid().transpose(1, 2).chunk(2, dim=1)
        return relevance * role, relevance * (1 - role)
