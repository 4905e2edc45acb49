"""Yes-or-no samples of the concepts, drawn from fixed noise so that an answer repeats."""

import torch
from torch import Tensor

# A true threshold would turn a rounding error into another answer.
_STEEPNESS = 8.0
# No class is less probable than this, or its logarithm would rest on one sample's rounding.
_FLOOR = 1e-5


def quantiles(samples: int, count: int) -> Tensor:
    """Returns uniform noise [S, count], in which each column has every quantile once."""
    return (torch.rand(samples, count).argsort(dim=0) + 0.5) / samples


def thresholded(logits: Tensor, noise: Tensor) -> Tensor:
    """Samples bits with logistic `noise`. All but a few are 0 or 1 to within rounding."""
    return torch.sigmoid(_STEEPNESS * (logits - noise))


def straight_through(
    logits: Tensor, temperature: Tensor | float = 1.0, uniform: Tensor | None = None
) -> Tensor:
    """Samples bits that are exactly 0 or 1, with the gradient of a Gumbel relaxation.

    The bits are independent, unless the `uniform` noise that is given ties them together.
    """
    uniform = torch.rand_like(logits) if uniform is None else uniform
    soft = torch.sigmoid((logits - uniform.logit(1e-6)) / temperature)
    return soft + (soft.round() - soft).detach()


def mean_answer(logits: Tensor, weights: Tensor | None = None) -> Tensor:
    """Averages the class probabilities of samples [N, S, L], and returns their logs [N, L]."""
    each = logits.softmax(dim=2)
    mean = each.mean(dim=1) if weights is None else (weights * each).sum(dim=1)
    return (mean + _FLOOR).log()
