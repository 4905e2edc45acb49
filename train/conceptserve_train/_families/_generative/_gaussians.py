"""The diagonal Gaussians of a variational autoencoder, and the networks that give them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

# Keeps a divergence finite, whichever way round it is taken.
_LOG_VARIANCE_LIMIT = 8.0


class Gaussian(NamedTuple):
    """Independent normal variables [..., size]."""

    mean: Tensor
    log_variance: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> "Gaussian":
        """Reads a network's outputs [..., 2 * size]: the means, then the log variances."""
        mean, log_variance = outputs.chunk(2, dim=-1)
        return cls(mean, log_variance.clamp(-_LOG_VARIANCE_LIMIT, _LOG_VARIANCE_LIMIT))

    @classmethod
    def around(cls, mean: Tensor) -> "Gaussian":
        """Has a variance of 1."""
        return cls(mean, torch.zeros_like(mean))

    def drawn(self, at_random: bool) -> Tensor:
        """Returns a sample that gradients pass through, or else the mean."""
        if not at_random:
            return self.mean
        return self.mean + (self.log_variance / 2).exp() * torch.randn_like(self.mean)

    def divergence(self, other: "Gaussian") -> Tensor:
        """Returns KL(self || other), averaged over every axis."""
        log_ratio = self.log_variance - other.log_variance
        gap = (self.mean - other.mean).square() / other.log_variance.exp()
        return (log_ratio.exp() - log_ratio + gap - 1).mean() / 2


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    """Makes a network with one hidden layer."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(), nn.Linear(hidden, outputs))
