"""CBM: Koh et al., "Concept Bottleneck Models", ICML 2020."""

from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from .._layers import Percentiles

_MEASURED_CORRECTED = 0.25


class CBMOptions(FamilyOptions):
    #: The label layer learns with the concepts, after them, or from the true ones.
    training: Literal["joint", "sequential", "independent"] = "joint"
    #: The label layer reads the concepts' probabilities, or their logits.
    bottleneck: Literal["sigmoid", "logit"] = "sigmoid"

    @model_validator(mode="after")
    def _true_concepts_have_no_logits(self) -> Self:
        if (self.training, self.bottleneck) == ("independent", "logit"):
            raise ValueError("independent training reads true concepts, so it needs `sigmoid`")
        return self


class CBM(Family):
    """One number for each concept, and a label that depends on nothing else."""

    Options = CBMOptions
    fast_learners = ("label_layer",)
    takes_every_task = True
    options: CBMOptions

    def __init__(self, schema: Schema, width: int, options: CBMOptions) -> None:
        super().__init__(schema, width, options)
        self.concept_layer = nn.Linear(width, self.n_concepts)
        self.percentiles = Percentiles(self.n_concepts)
        self.label_layer = self._learning.label_layer(self.n_concepts, self.n_classes)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits, which are also the context."""
        z = self.concept_layer(h)
        return z, z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Classifies the corrected probabilities, or logits."""
        c = q if self.options.bottleneck == "sigmoid" else self.percentiles(context, mask, q)
        if self._has_measured:  # A level is an amount, and not a belief with a logit.
            c = torch.where(self._is_measured, q, c)
        return {"logits": self.label_layer(c), "bottleneck": c[..., None]}

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the concept loss, plus the task loss unless training is sequential."""
        z = self.concept_layer(batch.h)
        concept_loss = self.options.concept_weight * objective.concept(z, batch)
        if self.options.training == "joint" and self._has_measured:
            # Or a level would carry the label in its last digits, and a true one would mislead.
            mask = self.random_corrections(batch, _MEASURED_CORRECTED) * self._is_measured
            logits = self.head(z.sigmoid(), z, mask, batch.concepts)["logits"]
            return concept_loss + objective.task(logits, batch)
        if self.options.training == "joint":
            return concept_loss + objective.task(self.uncorrected_logits(batch.h), batch)
        if self.options.training == "independent":
            truth = batch.truth_or(z.sigmoid())
            return concept_loss + objective.task(self.label_layer(truth), batch)
        return concept_loss

    def finish(self, fitted: Fitted) -> None:
        """Fits a logit bottleneck's percentiles, and a sequential model's label layer."""
        if self.options.bottleneck == "logit":
            self.percentiles.fit(self.concept_layer(fitted.train().h))
        if self.options.training == "sequential":
            self._fit_to_labels(self.label_layer, fitted, learning_rate=0.05)
