"""Layers that several families share."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["leakyrelu", "relu", "sigmoid", "none"]

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "leakyrelu": functional.leaky_relu,
    "relu": functional.relu,
    "sigmoid": torch.sigmoid,
    "none": torch.clone,
}
# A corrected concept's logit is brought at least this far: a probability of 95%.
_SURE_LOGIT = 3.0
_ITERATIONS = 20


class EmbeddingPairs(nn.Linear):
    """A layer that gives each concept a "present" and an "absent" embedding."""

    def __init__(self, width: int, concepts: int, size: int, activation: Activation) -> None:
        super().__init__(width, concepts * 2 * size)
        self.shape, self.activation = (concepts, 2, size), activation

    def forward(self, input: Tensor) -> Tensor:
        """Turns features [N, width] into pairs [N, K, 2, m]."""
        return ACTIVATIONS[self.activation](super().forward(input)).reshape(-1, *self.shape)


class Scorer(nn.Module):
    """A layer that scores each concept's pair of embeddings, by K scorers or a shared one."""

    def __init__(self, scorers: int, size: int) -> None:
        super().__init__()
        bound = (2 * size) ** -0.5
        self.weight = nn.Parameter(torch.empty(scorers, 2 * size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(scorers))

    def forward(self, pairs: Tensor) -> Tensor:
        """Turns pairs [N, K, 2, m] into concept logits [N, K]."""
        return (pairs.flatten(2) * self.weight).sum(dim=2) + self.bias


class Percentiles(nn.Module):
    """Corrects unbounded scores: "present" is the 95th percentile in training, "absent" the 5th."""

    def __init__(self, concepts: int) -> None:
        super().__init__()
        self.present: Tensor = nn.Buffer(torch.ones(concepts))
        self.absent: Tensor = nn.Buffer(-torch.ones(concepts))

    def fit(self, scores: Tensor) -> None:
        """Takes the percentiles from the training data's scores [N, K]."""
        ordered = scores.detach().sort(dim=0).values
        self.absent, self.present = (ordered[round(q * (len(ordered) - 1))] for q in (0.05, 0.95))

    def forward(self, scores: Tensor, mask: Tensor, q: Tensor) -> Tensor:
        """Replaces each corrected score by its place between the two percentiles."""
        return torch.where(mask > 0.5, self.absent + q * (self.present - self.absent), scores)


def mix(q: Tensor, pairs: Tensor) -> Tensor:
    """Mixes pairs [..., K, 2, m] by q [N, K] into q * present + (1 - q) * absent, [N, K, m]."""
    present, absent = pairs.unbind(dim=-2)
    return absent + q[..., None] * (present - absent)


def correction_weights(z: Tensor, mask: Tensor, q: Tensor, covariance: Tensor) -> Tensor:
    """Solves for `a` [N, K], zero outside the mask, so that `z + a @ covariance` is as corrected.

    That is a Gaussian's conditional mean. ONNX cannot invert a matrix, so this takes a fixed
    number of Nesterov's steps. Conjugate gradients, cut short, would magnify rounding errors.
    A logit that already agrees with its correction stays.
    """
    lean = 2 * q - 1
    gap = _SURE_LOGIT * lean - z
    gap = torch.where((gap * lean < 0) & (lean.abs() > 0.99), 0, gap)
    # By Gershgorin's theorem these steps cannot overshoot. One correction is solved by the first.
    step = mask / (mask @ covariance.abs()).clamp(min=1e-9)
    ahead = a = step * gap
    for number in range(1, _ITERATIONS):
        last, a = a, ahead + step * (gap - ahead @ covariance)
        ahead = a + number / (number + 3) * (a - last)
    return a
