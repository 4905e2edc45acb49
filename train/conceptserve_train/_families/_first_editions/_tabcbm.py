"""TabCBM: Espinosa Zarlenga et al., "Concept-Based Interpretable Neural Networks for Tabular Data".

TMLR 2024. Each concept has a small network of its own in place of the shared encoder and generator,
masks are independent, and diversity is measured by the scores' correlation; there is no coherence
term and no pretraining.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_train._backbones import mlp
from .._base import Batch, Family, Objective, RevisedOptions


class TabCBMOptions(RevisedOptions):
    #: Concepts to find without labels, beside those in the data.
    discover: int = Field(default=0, ge=0, le=256)
    hidden_units: int = Field(default=16, ge=1)
    #: What each column in a mask costs (lambda_spec), and correlated discovered concepts do.
    specificity_weight: float = Field(default=0.03, ge=0)
    diversity_weight: float = Field(default=0.3, ge=0)
    #: Batches before the masks start to close: a column is dropped for good, so not too soon.
    warm_up_steps: int = Field(default=300, ge=0)


class TabCBM(Family):
    """A concept is a function of a few columns, which a learned mask picks."""

    Options = TabCBMOptions
    reads_columns = True
    fast_learners = ("masks",)
    options: TabCBMOptions
    masks: nn.Embedding

    def __init__(self, schema: Schema, width: int, options: TabCBMOptions) -> None:
        super().__init__(schema, width, options)
        concepts, hidden = self.n_concepts, options.hidden_units
        self.masks = nn.Embedding.from_pretrained(torch.full((concepts, width), 4.0), freeze=False)
        self.steps_taken: Tensor = nn.Buffer(torch.zeros(()))
        self.first = nn.Linear(width, concepts * hidden)
        self.second = nn.Linear(hidden, concepts)
        self.label_network = nn.Sequential(mlp([concepts, 64]), nn.Linear(64, self.n_classes))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Computes each concept's logit from its masked columns."""
        weights = self.first.weight.reshape(self.n_concepts, -1, h.shape[1])  # [K, H, F]
        masked = (weights * self._gates()[:, None]).flatten(0, 1)
        hidden = functional.leaky_relu(h @ masked.T + self.first.bias)
        by_concept = hidden.reshape(-1, *self.second.weight.shape)
        z = (by_concept * self.second.weight).sum(dim=2) + self.second.bias
        return z, z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        return {"logits": self.label_network(2 * q - 1)}

    def concept_columns(self) -> Tensor:
        return self.masks.weight > 0

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the joint loss, with the specificity and diversity terms."""
        self.steps_taken += self.training
        closing = bool(self.steps_taken >= self.options.warm_up_steps)
        specificity = closing * self.options.specificity_weight
        z, _ = self.score(batch.h)
        p = z.sigmoid()
        # Sampled bits in training: a score that is only 0 or 1 cannot smuggle a second concept.
        bits = torch.bernoulli(p.detach()) + p - p.detach() if self.training else p
        q = torch.where(self.random_corrections(batch, 0.5).bool(), batch.concepts, bits)
        return (
            objective.task(self.label_network(2 * q - 1), batch)
            + self.options.concept_weight * objective.concept(z, batch)
            + specificity * self.masks.weight.sigmoid().sum(dim=1).mean()
            + self.options.diversity_weight * self._redundancy(p)
        )

    def _gates(self) -> Tensor:
        """Returns the masks: sampled in training, then hard, so other columns have no effect."""
        if not self.training or self.steps_taken < self.options.warm_up_steps:
            return self.concept_columns().float()
        chance = self.masks.weight.sigmoid()
        return torch.bernoulli(chance.detach()) + chance - chance.detach()

    def _redundancy(self, p: Tensor) -> Tensor:
        found = self.options.discover
        centred = functional.normalize(p - p.mean(dim=0), dim=0, eps=1e-3)
        correlations = (centred.T @ centred).triu(diagonal=1)[:, self.n_concepts - found :]
        return correlations.square().sum()
