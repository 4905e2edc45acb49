"""Concept Whitening: Chen et al., "Concept Whitening for Interpretable Image Recognition", 2020.

It sits on the last, pooled features, where the paper's layer can replace any batch norm. So it is
fitted in closed form once the backbone is final, and the classifier's answers do not change.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from .._layers import Percentiles


class WhiteningOptions(FamilyOptions):
    #: Added to the covariance's diagonal, as a share of its mean.
    ridge: float = Field(default=0.01, gt=0)


class Whitening(Family):
    """Whitens and rotates a classifier's features, so that each concept has an axis of its own."""

    Options = WhiteningOptions
    platt_scaled = True
    options: WhiteningOptions

    def __init__(self, schema: Schema, width: int, options: WhiteningOptions) -> None:
        super().__init__(schema, width, options)
        # The two members of an exclusive pair are the two ends of one axis.
        signs = torch.eye(self.n_concepts)
        for group, columns in zip(schema.groups, schema.group_columns, strict=True):
            if group.exclusive and len(columns) == 2:
                signs[columns[0], columns[1]], signs[columns[1], columns[1]] = -1, 0
        self.signs = nn.Buffer(signs[signs.any(dim=1)], persistent=False)  # [axes, K]
        if len(self.signs) > width:
            raise InvalidInputError(
                f"Whitening needs {len(self.signs)} axes for these concepts, and the backbone "
                f"gives only {width} features. Use a wider one, or fewer concepts.",
                reason="FAMILY_UNSUPPORTED",
            )
        self.black_box = nn.Linear(width, self.n_classes)
        self.mean: Tensor = nn.Buffer(torch.zeros(width))
        #: Each concept's axis, in the backbone's features.
        self.axes: Tensor = nn.Buffer(torch.zeros(width, self.n_concepts))
        #: The classifier's weights on those axes.
        self.label_weights: Tensor = nn.Buffer(torch.zeros(self.n_classes, self.n_concepts))
        self.percentiles = Percentiles(self.n_concepts)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concepts' axes. They, and what the other axes say, are the context."""
        z = (h - self.mean) @ self.axes
        return z, torch.cat([z, self.black_box(h) - z @ self.label_weights.T], dim=1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Classifies the axes, with corrected ones at their percentiles."""
        z, rest = context.split([self.n_concepts, self.n_classes], dim=1)
        c = self.percentiles(z, mask, q)
        logits = c @ self.label_weights.T + rest
        return {"logits": logits, "bottleneck": c[..., None], "side_channel": rest.clone()}

    def bottleneck_weights(self) -> Tensor:
        return self.label_weights

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        return objective.task(self.black_box(batch.h), batch)

    @torch.no_grad()
    def finish(self, fitted: Fitted) -> None:
        """Finds the rotation under which each concept's examples lie furthest along its axis."""
        train = fitted.train()
        self.mean = train.h.mean(dim=0)
        h, signs = (train.h - self.mean).double(), self.signs.double()
        variances, directions = torch.linalg.eigh(h.T @ h / len(h))
        stds = (variances.clamp(min=0) + self.options.ridge * variances.mean() + 1e-12).sqrt()
        whiten, colour = directions / stds, directions * stds

        examples = (train.known * train.concepts).double()
        means = (examples / examples.sum(dim=0).clamp(min=1)).T @ h @ whiten  # [K, width]
        # The nearest orthonormal axes to those means: Procrustes' solution.
        left, _, right = torch.linalg.svd((signs @ means).T, full_matrices=False)
        rotation = left @ right
        self.axes = (whiten @ rotation @ signs).float()
        shares = signs / signs.abs().sum(dim=1, keepdim=True)
        self.label_weights = (self.black_box.weight.double() @ colour @ rotation @ shares).float()
        self.percentiles.fit(self.score(train.h)[0])
