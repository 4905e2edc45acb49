"""ProbCBM: Kim et al., "Probabilistic Concept Bottleneck Models", ICML 2023.

It reads pooled features, so the paper's attention over feature maps is left out. A served answer
has to repeat: concepts average over fixed noise, and the label reads the embeddings' means.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from .._fitting import fit_stage
from .._layers import mix


class ProbCBMOptions(FamilyOptions):
    embedding_size: int = Field(default=16, ge=2)
    class_embedding_size: int = Field(default=128, ge=1)
    #: Draws from each concept's distribution.
    samples: int = Field(default=50, ge=1)
    #: The weight of the divergence from a standard normal (lambda_KL).
    kl_weight: float = Field(default=1e-5, ge=0)
    #: How often the second stage replaces a concept by its true anchor.
    intervention_rate: float = Field(default=0.5, ge=0, le=1)


class ProbCBM(Family):
    """A concept is a Gaussian, judged by its distance to two anchors; a class is a point."""

    Options = ProbCBMOptions
    options: ProbCBMOptions

    def __init__(self, schema: Schema, width: int, options: ProbCBMOptions) -> None:
        super().__init__(schema, width, options)
        concepts, size = self.n_concepts, options.embedding_size
        class_size = options.class_embedding_size
        self.mean_layer = nn.Linear(width, concepts * size)
        self.log_std_layer = nn.Linear(width, concepts * size)
        # Noise much wider than the unit sphere would drown the means before they have learned.
        nn.init.constant_(self.log_std_layer.bias, -3)
        self.anchors = nn.Parameter(torch.randn(concepts, 2, size))
        self.concept_sharpness = nn.Parameter(torch.tensor(5.0))
        self.noise = nn.Buffer(torch.randn(options.samples, 1, concepts, size))

        self.class_projection = nn.Linear(concepts * size, class_size)
        self.class_anchors = nn.Parameter(torch.randn(self.n_classes, class_size) / class_size**0.5)
        self.class_sharpness = nn.Parameter(torch.tensor(5.0))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Scores each Gaussian against its anchors. The means are the context."""
        mean, log_std = self._gaussians(h)
        return self._concept_logits(mean, log_std), mean.flatten(1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Moves corrected concepts to their anchors, and scores each class by its distance."""
        mean = context.reshape(-1, self.n_concepts, self.options.embedding_size)
        c = torch.where(mask[..., None] > 0.5, mix(q, _unit(self.anchors)), mean)
        point = self.class_projection(c.flatten(1))  # [N, D]
        squares = point.square().sum(1, keepdim=True) + self.class_anchors.square().sum(1)
        distances = (squares - 2 * point @ self.class_anchors.T).clamp(min=1e-6).sqrt()  # [N, L]
        return {"logits": -self.class_sharpness * distances, "bottleneck": c}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the first stage's loss: the concepts, and the divergence from a normal."""
        mean, log_std = self._gaussians(batch.h)
        divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1 - 2 * log_std).sum(2).mean()
        concept_loss = objective.concept(self._concept_logits(mean, log_std), batch)
        return self.options.concept_weight * concept_loss + self.options.kl_weight * divergence

    def finish(self, fitted: Fitted) -> None:
        """Fits the label's side, on means that are partly replaced by true anchors."""

        def loss(batch: Batch) -> Tensor:
            drawn = torch.rand_like(batch.known) < self.options.intervention_rate
            outputs = self.predict(batch.concepts, batch.h, drawn * batch.known, batch.concepts)
            return fitted.objective.task(outputs["logits"], batch)

        train, val = (
            split._replace(h=self._gaussians(split.h)[0].detach().flatten(1))
            for split in (fitted.train(), fitted.val)
        )
        label_side = [*self.class_projection.parameters(), self.class_anchors, self.class_sharpness]
        fit_stage(label_side, loss, train, val, learning_rate=0.005)

    def _gaussians(self, h: Tensor) -> tuple[Tensor, Tensor]:
        shape = (-1, self.n_concepts, self.options.embedding_size)
        log_std = self.log_std_layer(h).reshape(shape).clamp(max=5)
        return _unit(self.mean_layer(h).reshape(shape)), log_std

    def _concept_logits(self, mean: Tensor, log_std: Tensor) -> Tensor:
        noise = torch.randn_like(self.noise) if self.training else self.noise
        draws = mean + log_std.exp() * noise  # [S, N, K, m]
        to_present, to_absent = ((draws - a).norm(dim=3) for a in _unit(self.anchors).unbind(1))
        p = torch.sigmoid(self.concept_sharpness * (to_absent - to_present)).mean(dim=0)
        return torch.log(p + 1e-6) - torch.log((1 - p) + 1e-6)


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)
