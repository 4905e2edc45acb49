"""MixCEM: Espinosa Zarlenga et al., "Avoiding Leakage Poisoning", ICML 2025, section 4.

As in the authors' code, residuals pass through a leaky ReLU and each concept has its own scorer.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Objective
from .._layers import EmbeddingPairs, Scorer, mix
from ._cem import EmbeddingOptions, MixingFamily


class MixCEMOptions(EmbeddingOptions):
    #: The weight of the task loss of the global embeddings alone (lambda_p).
    prior_weight: float = Field(default=1.0, ge=0)
    #: How often training drops a concept's residual (p_drop).
    residual_dropout: float = Field(default=0.5, ge=0, le=1)
    #: Multiplies the gate. The authors' code calls it `temperature`.
    gate_scale: float = Field(default=1.0, ge=0)


class MixCEM(MixingFamily):
    """Global embeddings, plus residuals that fade as a concept's prediction grows unsure."""

    Options = MixCEMOptions
    optional_inputs: ClassVar[dict[str, float]] = {"residual_scale": 1.0}
    platt_scaled = takes_every_task = True
    options: MixCEMOptions

    def __init__(self, schema: Schema, width: int, options: MixCEMOptions) -> None:
        super().__init__(schema, width, options)
        concepts, size = self.n_concepts, options.embedding_size
        self.global_embeddings = nn.Parameter(torch.randn(concepts, 2, size))
        self.residuals = EmbeddingPairs(width, concepts, size, options.embedding_activation)
        self.scorer = Scorer(1 if options.shared_scorer else concepts, size)
        self.label_layer = self._learning.label_layer(concepts * size, self.n_classes)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Scores the global embeddings plus the residuals. The residuals are the context."""
        residuals = self.residuals(h)  # [N, K, 2, m]
        return self.scorer(self.global_embeddings + residuals), residuals.flatten(1)

    def predict(
        self,
        p: Tensor,
        context: Tensor,
        mask: Tensor,
        q: Tensor,
        residual_scale: Tensor | float = 1.0,
    ) -> dict[str, Tensor]:
        """Mixes the global embeddings plus the gated residuals by `q`, and classifies them."""
        residuals = self.own_embeddings(p, context, residual_scale)
        c = mix(q, self.global_embeddings + residuals)  # [N, K, m]
        return {"logits": self.label_layer(c.flatten(1)), "bottleneck": c}

    def own_embeddings(self, p: Tensor, context: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        """Returns the residuals, gated by each concept's certainty."""
        # The predicted p, not the corrected one: a correction must not revive a doubtful residual.
        gate = (1 - entropy_bits(p)) * (self.options.gate_scale * self._kept(p))
        if self._has_measured:
            # A level in the middle is no sign of doubt. And dropout would push what the residual
            # knows into the level, where a correction erases it.
            gate = torch.where(self._is_measured, self.options.gate_scale, gate)
        gate = gate * scale
        return gate[..., None, None] * context.reshape(-1, *self.global_embeddings.shape)

    def shared_embeddings(self) -> Tensor:
        return self.global_embeddings

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the joint loss, plus the task loss of the global embeddings alone."""
        z, context = self.score(batch.h)
        p = z.sigmoid()
        mask = self.random_corrections(batch, self.options.intervention_rate)
        logits = self.head(p, context, mask, batch.concepts)["logits"]

        prior_logits = self.label_layer(mix(batch.truth_or(p), self.global_embeddings).flatten(1))
        return (
            objective.task(logits, batch)
            + self.options.concept_weight * objective.concept(z, batch)
            + self.options.prior_weight * objective.task(prior_logits, batch)
        )

    def _kept(self, p: Tensor) -> Tensor | float:
        """The dropout: sampled in training, then its mean, exact as the label layer is linear."""
        keep = 1 - self.options.residual_dropout
        return (torch.rand_like(p) < keep).float() if self.training else keep


def entropy_bits(p: Tensor) -> Tensor:
    """The entropy of a Bernoulli variable, finite at 0 and 1."""
    return -(p * torch.log2(p + 1e-6) + (1 - p) * torch.log2((1 - p) + 1e-6)).clamp(-1, 0)
