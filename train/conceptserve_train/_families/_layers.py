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


class EmbeddingPairs(nn.Linear):
    """Features [N, width] to each concept's "present" and "absent" embeddings [N, K, 2, m]."""

    def __init__(self, width: int, concepts: int, size: int, activation: Activation) -> None:
        super().__init__(width, concepts * 2 * size)
        self.shape, self.activation = (concepts, 2, size), activation

    def forward(self, input: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](super().forward(input)).reshape(-1, *self.shape)


class Scorer(nn.Module):
    """Embedding pairs [N, K, 2, m] to concept logits [N, K], by K scorers or a shared one."""

    def __init__(self, scorers: int, size: int) -> None:
        super().__init__()
        bound = (2 * size) ** -0.5
        self.weight = nn.Parameter(torch.empty(scorers, 2 * size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(scorers))

    def forward(self, pairs: Tensor) -> Tensor:
        return (pairs.flatten(2) * self.weight).sum(dim=2) + self.bias


class Percentiles(nn.Module):
    """Corrects unbounded scores: "present" is the 95th percentile in training, "absent" the 5th."""

    present: Tensor
    absent: Tensor

    def __init__(self, concepts: int) -> None:
        super().__init__()
        self.register_buffer("present", torch.ones(concepts))
        self.register_buffer("absent", -torch.ones(concepts))

    def fit(self, scores: Tensor) -> None:
        """From the scores [N, K] of the training data."""
        ordered = scores.detach().sort(dim=0).values
        self.absent, self.present = (ordered[round(q * (len(ordered) - 1))] for q in (0.05, 0.95))

    def forward(self, scores: Tensor, mask: Tensor, q: Tensor) -> Tensor:
        return torch.where(mask > 0.5, self.absent + q * (self.present - self.absent), scores)


def mix(q: Tensor, pairs: Tensor) -> Tensor:
    """q * present + (1 - q) * absent: [N, K] and [..., K, 2, m] to [N, K, m]."""
    present, absent = pairs.unbind(dim=-2)
    return absent + q[..., None] * (present - absent)
