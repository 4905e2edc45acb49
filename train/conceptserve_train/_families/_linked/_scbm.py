"""SCBM: Vandenhirtz et al., "Stochastic Concept Bottleneck Models", NeurIPS 2024.

The covariance is diagonal plus low-rank, so that a graph can condition it exactly. A correction
is conditioned on by moment matching, where the paper sets its logit within a confidence region.
"""

import math
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Objective, RevisedOptions
from ._sampling import mean_answer, quantiles, straight_through, thresholded

_LEAST_STD = 0.1
# The Gumbel temperature falls by this factor a batch, from 1 to 0.5.
_COOLING = 0.999
# Of a training step. The label layer is the costly part where there are many classes.
_LABEL_SAMPLES = 8


class SCBMOptions(RevisedOptions):
    #: Sampled sets of concepts behind each answer.
    samples: int = Field(default=100, ge=1)
    #: Whether each input has a covariance of its own, or all share one.
    covariance: Literal["amortized", "global"] = "amortized"
    #: The number of factors through which the concepts are correlated.
    rank: int = Field(default=4, ge=1, le=32)
    #: The weight of the L1 penalty on the precision's off-diagonal.
    precision_weight: float = Field(default=1.0, ge=0)
    #: The variance of a corrected logit's error, as a share of its own.
    ridge: float = Field(default=1.0, gt=0)


class _Gaussian(NamedTuple):
    """Logits with the covariance `diag(std ** 2) + loadings.T @ loadings`."""

    mean: Tensor  # [N, K]
    std: Tensor  # [N, K]
    loadings: Tensor  # [N, R, K]

    def variance(self) -> Tensor:
        return self.std.square() + self.loadings.square().sum(dim=1)

    def widening(self) -> Tensor:
        """A mean over the logit of its concept's mean probability, by the probit approximation."""
        return (1 + math.pi / 8 * self.variance()).sqrt()

    def draw(self, own: Tensor, factors: Tensor) -> Tensor:
        """Turns normal noise [..., S, K] and [..., S, R] into logits [N, S, K]."""
        return self.mean[:, None] + self.std[:, None] * own + factors @ self.loadings

    def given(self, weights: Tensor, pulls: Tensor) -> "_Gaussian":
        """Conditions the factors on logits with these precisions, and gaps times precisions."""
        rank = self.loadings.shape[1]
        weighted, pull = self.loadings * weights[:, None], self.loadings @ pulls[..., None]
        precision = weighted @ self.loadings.mT + torch.eye(rank, device=pulls.device)
        # Cholesky's elimination, a row at a time: ONNX has no operator for it.
        rest, rows = torch.cat([precision, pull, self.loadings], dim=2), []
        for j in range(rank):
            rows.append(row := rest[:, j : j + 1] * rest[:, j : j + 1, j : j + 1].rsqrt())
            rest = rest - row[:, :, :rank].mT * row
        _, factors, loadings = torch.cat(rows, dim=1).split([rank, 1, pulls.shape[1]], dim=2)
        return _Gaussian(self.mean + (factors * loadings).sum(dim=1), self.std, loadings)

    def dependence(self) -> Tensor:
        """The mean size of the precision's off-diagonal, by Woodbury's identity."""
        explained = self.given(self.std**-2, torch.zeros_like(self.std)).loadings
        explained = explained / self.std.square()[:, None]
        pairs = max(self.std.shape[1] * (self.std.shape[1] - 1) // 2, 1)
        return (explained.mT @ explained).triu(diagonal=1).abs().sum(dim=(1, 2)).mean() / pairs


class SCBM(Family):
    """The concept logits are a correlated Gaussian, and the label reads only sampled bits."""

    Options = SCBMOptions
    fast_learners = ("label_layer", "shared")
    _averages_samples = True
    options: SCBMOptions

    def __init__(self, schema: Schema, width: int, options: SCBMOptions) -> None:
        super().__init__(schema, width, options)
        concepts, spread = self.n_concepts, (1 + options.rank) * self.n_concepts
        self.mean_layer = nn.Linear(width, concepts)
        self.shared = nn.Embedding.from_pretrained(0.3 * torch.randn(1, spread), freeze=False)
        self.spread_layer = None
        if options.covariance == "amortized":
            self.spread_layer = nn.Linear(width, spread, bias=False)
            nn.init.zeros_(self.spread_layer.weight)
        self.label_layer = nn.Linear(concepts, self.n_classes)
        self.normal_noise = nn.Buffer(
            torch.special.ndtri(quantiles(options.samples, concepts + options.rank))
        )
        self.logistic_noise = nn.Buffer(quantiles(options.samples, concepts).logit())
        self.gumbel_temperature: Tensor = nn.Buffer(torch.ones(()))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of the marginals. The Gaussian's parameters are the context."""
        own = self.spread_layer(h) / self.options.rank if self.spread_layer else 0 * h[:, :1]
        context = torch.cat([self.mean_layer(h), self.shared.weight + own], dim=1)
        return context[:, : self.n_concepts], context

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Conditions the Gaussian on the corrections, and averages the label over its samples."""
        prior = self._gaussian(context)
        # Moment matching: each correction counts as a Gaussian observation of its logit, with the
        # slope and curvature of its log likelihood. One that the model foresaw moves nothing.
        belief, widening = context[:, : self.n_concepts].sigmoid(), prior.widening()
        slope, curvature = (q - belief) / widening, belief * (1 - belief) / widening.square()
        shared = (1 - self.options.ridge) * prior.variance() - prior.std.square()
        gain = mask / (1 - curvature * shared)
        posterior = prior.given(gain * curvature, gain * slope)

        noise = self.normal_noise.split([self.n_concepts, self.options.rank], dim=1)
        draws = torch.where(mask[:, None] > 0.5, q.logit(1e-7)[:, None], posterior.draw(*noise))
        logits = mean_answer(self.label_layer(2 * thresholded(draws, self.logistic_noise) - 1))
        c = torch.where(mask > 0.5, q, (posterior.mean / posterior.widening()).sigmoid())
        return {"logits": logits, "concepts": c, "bottleneck": c[..., None].clone()}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the concepts' joint likelihood, the task's over hard samples, and the penalty."""
        z, context = self.score(batch.h)
        gaussian, sizes = self._gaussian(context), [self.n_concepts, self.options.rank]
        draws = gaussian.draw(*torch.randn_like(self.normal_noise).split(sizes, dim=1))
        # The likelihood of all the concepts at once: that is what teaches the correlations.
        each = functional.logsigmoid((2 * batch.concepts - 1)[:, None] * draws)
        joint = (batch.known[:, None] * each).sum(dim=2).logsumexp(dim=1) - math.log(draws.shape[1])
        # Few samples estimate that poorly, so the marginals are taught directly too.
        concept_loss = (objective.concept(z, batch) - joint.mean() / self.n_concepts) / 2

        if self.training:
            self.gumbel_temperature.mul_(_COOLING).clamp_(min=0.5)
        bits = straight_through(draws[:, :_LABEL_SAMPLES], self.gumbel_temperature)
        return (
            objective.task(mean_answer(self.label_layer(2 * bits - 1)), batch)
            + self.options.concept_weight * concept_loss
            + self.options.precision_weight * gaussian.dependence()
        )

    def _gaussian(self, context: Tensor) -> _Gaussian:
        parts = context.reshape(-1, 2 + self.options.rank, self.n_concepts)
        spread = _Gaussian(parts[:, 0], _LEAST_STD + functional.softplus(parts[:, 1]), parts[:, 2:])
        # The layer gives the marginals, so it need not learn them again as the variance grows.
        return spread._replace(mean=spread.mean * spread.widening())
