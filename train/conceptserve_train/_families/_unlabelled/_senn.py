"""SENN: Alvarez-Melis and Jaakkola, "Towards Robust Interpretability with Self-Explaining Neural
Networks", NeurIPS 2018.

Its input is the backbone's features: those are what it reconstructs and is robust to. Its concepts
lie between 0 and 1, so that they can be corrected.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_train._backbones import mlp
from .._base import Batch, Family, FamilyOptions, Objective

# Of the random step along which the relevances' change is measured, in the features' spread.
_NUDGE = 0.05


class SENNOptions(FamilyOptions):
    hidden_units: int = Field(default=128, ge=1)
    reconstruction_weight: float = Field(default=1.0, ge=0)
    sparsity_weight: float = Field(default=1e-4, ge=0)
    #: The weight of the penalty on relevances that change with the input (lambda).
    robustness_weight: float = Field(default=2.0, ge=0)


class SENN(Family):
    """The logits are a sum of the concepts, each weighted by its relevance to this input."""

    Options = SENNOptions
    _concepts_from = frozenset({"discovery"})
    fast_learners = ("usual_relevances",)
    options: SENNOptions

    def __init__(self, schema: Schema, width: int, options: SENNOptions) -> None:
        super().__init__(schema, width, options)
        concepts, hidden = self.n_concepts, options.hidden_units
        self.concept_layer = nn.Linear(width, concepts)
        self.decoder = nn.Sequential(mlp([concepts, hidden]), nn.Linear(hidden, width))
        self.usual_relevances = nn.Linear(concepts, self.n_classes)
        self.relevances = nn.Sequential(
            mlp([width, hidden]), nn.Linear(hidden, concepts * self.n_classes, bias=False)
        )

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits. The context is how the relevances differ from the usual."""
        return self.concept_layer(h), self.relevances(h)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Weights the concepts. A correction changes a concept, and not its relevance."""
        usual = self.usual_relevances
        theta = usual.weight.T + context.reshape(-1, self.n_concepts, self.n_classes)  # [N, K, L]
        parts = q[..., None] * theta
        return {"logits": parts.sum(dim=1) + usual.bias, "bottleneck": parts}

    def bottleneck_weights(self) -> Tensor:
        return torch.eye(self.n_classes).repeat(1, self.n_concepts)

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the task loss, with the reconstruction, sparsity and robustness terms."""
        h, options = batch.h, self.options
        z, context = self.score(h)
        c, spread = z.sigmoid(), h.detach().std(dim=0, correction=0).mean() + 1e-6
        logits = self.predict(c, context, c, c)["logits"]
        # The logits' gradient, less what the concepts explain of it, is that of the relevances.
        nudged = self.relevances(h + _NUDGE * spread * torch.randn_like(h))
        change = (nudged - context).reshape(-1, self.n_concepts, self.n_classes) / _NUDGE
        # Detached, or the cheapest way to obey would be to turn every concept off.
        unexplained = (c.detach()[..., None] * change).sum(dim=1)
        standard = (h.detach() - h.detach().mean(dim=0)) / spread
        total: Tensor = (
            objective.task(logits, batch)
            + options.reconstruction_weight * functional.mse_loss(self.decoder(c), standard)
            + options.sparsity_weight * c.sum(dim=1).mean()
            + options.robustness_weight * unexplained.norm(dim=1).mean()
        )
        return total
