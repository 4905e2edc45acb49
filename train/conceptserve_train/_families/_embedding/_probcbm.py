"""ProbCBM: Kim et al., "Probabilistic Concept Bottleneck Models", ICML 2023.

It reads pooled features, so the paper's attention over feature maps is left out. A served answer
has to repeat: concepts average over fixed noise, and the label reads the embeddings' means.

A concept's uncertainty is the geometric mean of its variances. So is the class's, with each concept
taken as a sphere of that variance. The authors take the determinant of the class's covariance. That
would cost a hundred heads, and is 0 once the open concepts have fewer dimensions than a class.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from .._fitting import fit_stage
from .._layers import mix

_TINY = 1e-30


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
        """Scores each Gaussian against its anchors. The context: means and log uncertainties."""
        mean, log_std = self._gaussians(h)
        context = torch.cat([mean.flatten(1), 2 * log_std.mean(dim=2)], dim=1)
        return self._concept_logits(mean, log_std), context

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Moves corrected concepts to their anchors, and scores each class by its distance."""
        by_concept, is_open = (self.n_concepts, self.options.embedding_size), (mask < 0.5).float()
        c = self._corrected(context[:, : -self.n_concepts].reshape(-1, *by_concept), mask, q)
        variances = context[:, -self.n_concepts :].exp() * is_open
        gains = self.class_projection.weight.square().unflatten(1, by_concept).sum(dim=2)  # [D, K]
        volume = (variances @ gains.T).clamp(min=_TINY).log().mean(dim=1, keepdim=True).exp()
        return {
            "logits": self._class_logits(c),
            "bottleneck": c,
            "concept_uncertainty": variances,
            "class_uncertainty": volume * is_open.amax(dim=1, keepdim=True),
        }

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the first stage's loss: the concepts, and the divergence from a normal."""
        mean, log_std = self._gaussians(batch.h)
        divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1 - 2 * log_std).sum(2).mean()
        concept_loss = objective.concept(self._concept_logits(mean, log_std), batch)
        return self.options.concept_weight * concept_loss + self.options.kl_weight * divergence

    def finish(self, fitted: Fitted) -> None:
        """Fits the label's side, on samples that are partly replaced by true anchors."""

        def loss(batch: Batch) -> Tensor:
            mean, std = batch.h.unbind(1)
            drawn = torch.rand_like(batch.known) < self.options.intervention_rate
            sample = torch.addcmul(mean, std, torch.randn_like(std))
            c = self._corrected(sample, drawn * batch.known, batch.concepts)
            return fitted.objective.task(self._class_logits(c), batch)

        @torch.no_grad()
        def as_gaussians(split: Batch, widest: float) -> Batch:
            mean, log_std = self._gaussians(split.h)
            return split._replace(h=torch.stack([mean, log_std.exp().clamp(max=widest)], dim=1))

        # Noise wider than the unit sphere would drown the other concepts. Validation judges what
        # is served: the means.
        train = as_gaussians(fitted.train(), self.options.embedding_size**-0.5)
        val = as_gaussians(fitted.val, 0)
        label_side = [*self.class_projection.parameters(), self.class_anchors, self.class_sharpness]
        fit_stage(label_side, loss, train, val, learning_rate=0.005)

    def _gaussians(self, h: Tensor) -> tuple[Tensor, Tensor]:
        shape = (-1, self.n_concepts, self.options.embedding_size)
        log_std = self.log_std_layer(h).reshape(shape).clamp(max=5)
        return _unit(self.mean_layer(h).reshape(shape)), log_std

    def _corrected(self, c: Tensor, mask: Tensor, q: Tensor) -> Tensor:
        return torch.where(mask[..., None] > 0.5, mix(q, _unit(self.anchors)), c)

    def _class_logits(self, c: Tensor) -> Tensor:
        point = self.class_projection(c.flatten(1))  # [N, D]
        squares = point.square().sum(1, keepdim=True) + self.class_anchors.square().sum(1)
        distances = (squares - 2 * point @ self.class_anchors.T).clamp(min=1e-6).sqrt()  # [N, L]
        logits: Tensor = -self.class_sharpness * distances
        return logits

    def _concept_logits(self, mean: Tensor, log_std: Tensor) -> Tensor:
        noise = torch.randn_like(self.noise) if self.training else self.noise
        draws = mean + log_std.exp() * noise  # [S, N, K, m]
        to_present, to_absent = ((draws - a).norm(dim=3) for a in _unit(self.anchors).unbind(1))
        p = torch.sigmoid(self.concept_sharpness * (to_absent - to_present)).mean(dim=0)
        return torch.log(p + 1e-6) - torch.log((1 - p) + 1e-6)


def _unit(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1)
