"""SCBM: Vandenhirtz et al., "Stochastic Concept Bottleneck Models", NeurIPS 2024.

This is the variant with one covariance for all inputs. A correction sets a logit to a fixed sure
value, in place of the paper's search of a confidence region, and answers use means, not samples.
"""

import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Fitted, Objective, RevisedOptions
from .._layers import correction_weights


class SCBMOptions(RevisedOptions):
    #: Draws of the concept logits for each training sample.
    samples: int = Field(default=32, ge=1)
    #: Added to the covariance's diagonal when conditioning, as a share of its mean.
    ridge: float = Field(default=0.3, gt=0)


class SCBM(Family):
    """The concept logits are a correlated Gaussian, so correcting one moves the others."""

    Options = SCBMOptions
    fast_learners = ("label_layer",)
    options: SCBMOptions

    def __init__(self, schema: Schema, width: int, options: SCBMOptions) -> None:
        super().__init__(schema, width, options)
        self.mean_layer = nn.Linear(width, self.n_concepts)
        self.noise_layer = nn.Linear(self.n_concepts, self.n_concepts, bias=False)
        self.label_layer = nn.Linear(self.n_concepts, self.n_classes)
        self.covariance: Tensor = nn.Buffer(torch.eye(self.n_concepts))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of the concepts' mean probabilities, which are also the context."""
        # The probit approximation of the mean of a sigmoid.
        z = self.mean_layer(h) * self._shrinkage()
        return z, z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Conditions the other concepts on the corrections, and classifies them."""
        moved = context + correction_weights(context, mask, q, self.covariance) @ self.covariance
        c = torch.where(mask > 0.5, q, moved.sigmoid())
        return {"logits": self.label_layer(c), "concepts": c, "bottleneck": c[..., None].clone()}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the concepts' joint and marginal likelihood, and the task loss on a sample."""
        mean = self.mean_layer(batch.h)
        noise = torch.randn(self.options.samples, *mean.shape, device=mean.device)
        draws = mean + self.noise_layer(noise)  # [S, N, K]
        # The likelihood of all the concepts at once: that is what teaches the correlations.
        joint = (batch.known * functional.logsigmoid((2 * batch.concepts - 1) * draws)).sum(dim=2)
        concept_loss = (math.log(len(draws)) - joint.logsumexp(dim=0)).mean() / self.n_concepts
        # Few samples estimate that poorly, so the marginals are taught directly too.
        concept_loss = concept_loss + objective.concept(mean * self._shrinkage(), batch)

        sampled = torch.bernoulli(draws[0].detach().sigmoid())
        corrected = self.random_corrections(batch, 0.75).bool()
        logits = self.label_layer(torch.where(corrected, batch.concepts, sampled))
        return objective.task(logits, batch) + self.options.concept_weight * concept_loss

    @torch.no_grad()
    def finish(self, fitted: Fitted) -> None:
        """Stores the covariance that corrections are conditioned with."""
        factor = self._shrinkage()[:, None] * self.noise_layer.weight
        covariance = factor @ factor.T
        ridge = self.options.ridge * covariance.diagonal().mean()
        self.covariance = covariance + ridge * torch.eye(self.n_concepts)

    def _shrinkage(self) -> Tensor:
        return (1 + math.pi / 8 * self.noise_layer.weight.square().sum(dim=1)).rsqrt()
