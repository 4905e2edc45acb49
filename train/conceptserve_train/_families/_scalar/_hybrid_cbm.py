"""Hybrid CBM: Mahinpei et al., 2021.

"Promises and Pitfalls of Black-Box Concept Learning Models".
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Objective
from .._layers import ACTIVATIONS, Activation


class HybridCBMOptions(FamilyOptions):
    #: Units beside the concepts that no label supervises (k').
    extra_units: int = Field(default=50, ge=1)
    extra_activation: Activation = "sigmoid"


class HybridCBM(Family):
    """A joint CBM with free units beside the concepts. With no concept loss, it is a black box."""

    Options = HybridCBMOptions
    fast_learners = ("label_layer",)
    options: HybridCBMOptions

    def __init__(self, schema: Schema, width: int, options: HybridCBMOptions) -> None:
        super().__init__(schema, width, options)
        self.concept_layer = nn.Linear(width, self.n_concepts + options.extra_units)
        self.label_layer = nn.Linear(self.n_concepts + options.extra_units, self.n_classes)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits, and the free units as the context."""
        z, extra = self.concept_layer(h).split([self.n_concepts, self.options.extra_units], dim=1)
        return z, ACTIVATIONS[self.options.extra_activation](extra)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Classifies the corrected concepts together with the free units."""
        logits = self.label_layer(torch.cat([q, context], dim=1))
        return {"logits": logits, "bottleneck": q[..., None], "side_channel": context.clone()}

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight[:, : self.n_concepts]

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        z, extra = self.score(batch.h)
        logits = self.label_layer(torch.cat([z.sigmoid(), extra], dim=1))
        concept_loss = objective.concept(z, batch)
        return objective.task(logits, batch) + self.options.concept_weight * concept_loss
