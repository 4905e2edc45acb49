"""ECBM: Xu et al., "Energy-Based Concept Bottleneck Models", ICLR 2024.

The three energies are linear in the concepts here, so they are normalised and minimised exactly, by
summing over the classes. The paper samples negatives, and infers by gradient descent.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Objective, RevisedOptions


class ECBMOptions(RevisedOptions):
    #: The weights of the input-concept and concept-class energies, against the input-class one.
    concept_energy: float = Field(default=0.1, ge=0)
    global_energy: float = Field(default=1.0, ge=0)


class ECBM(Family):
    """E(x, y) + E(x, c) + E(c, y): a correction moves the class, and that the other concepts."""

    Options = ECBMOptions
    fast_learners = ("global_layer",)
    options: ECBMOptions

    def __init__(self, schema: Schema, width: int, options: ECBMOptions) -> None:
        super().__init__(schema, width, options)
        self.class_layer = nn.Linear(width, self.n_classes)
        self.concept_layer = nn.Linear(width, self.n_concepts)
        # Row y holds each concept's log odds in class y.
        self.global_layer = nn.Embedding.from_pretrained(
            torch.zeros(self.n_classes, self.n_concepts), freeze=False
        )

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of the marginals. The input's two energies are the context."""
        z = self.concept_layer(h)
        context, nothing = torch.cat([z, self.class_layer(h)], dim=1), torch.zeros_like(z)
        return self.predict(nothing, context, nothing, nothing)["concepts"].logit(1e-6), context

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Infers the class and the free concepts, given the corrected ones."""
        z, class_logits = context[:, : self.n_concepts], context[:, self.n_concepts :]
        in_class = self.options.global_energy * self.global_layer.weight  # [L, K]
        odds = in_class + self.options.concept_energy * z[:, None]  # [N, L, K]
        # A free concept is summed out; a corrected one takes its value.
        support = torch.where(mask[:, None] > 0.5, q[:, None] * in_class, functional.softplus(odds))
        logits = class_logits + (support - functional.softplus(in_class)).sum(dim=2)
        # Within a class the input speaks of a concept at full strength: nothing is counted twice.
        within = torch.sigmoid(in_class + z[:, None])
        c = torch.where(mask > 0.5, q, (logits.softmax(dim=1)[..., None] * within).sum(dim=1))
        return {"logits": logits, "concepts": c, "bottleneck": c[..., None].clone()}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the sum of the three energies' losses."""
        concept_loss = objective.concept(self.concept_layer(batch.h), batch)
        return (
            objective.task(self.class_layer(batch.h), batch)
            + self.options.concept_weight * concept_loss
            + objective.concept(self.global_layer(batch.labels), batch)
        )
