"""Layers that the embedding families share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class EmbeddingPairs(nn.Linear):
    """Features [N, width] to each concept's "present" and "absent" embeddings [N, K, 2, m]."""

    def __init__(self, width: int, concepts: int, size: int, slope: float = 0.01) -> None:
        super().__init__(width, concepts * 2 * size)
        self.shape, self.slope = (concepts, 2, size), slope

    def forward(self, input: Tensor) -> Tensor:
        return functional.leaky_relu(super().forward(input), self.slope).reshape(-1, *self.shape)


class Scorer(nn.Module):
    """Embedding pairs [N, K, 2, m] to concept logits [N, K], by K scorers or a shared one."""

    def __init__(self, scorers: int, size: int) -> None:
        super().__init__()
        bound = (2 * size) ** -0.5
        self.weight = nn.Parameter(torch.empty(scorers, 2 * size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(scorers))

    def forward(self, pairs: Tensor) -> Tensor:
        return (pairs.flatten(2) * self.weight).sum(dim=2) + self.bias


def mix(q: Tensor, pairs: Tensor) -> Tensor:
    """q * present + (1 - q) * absent: [N, K] and [..., K, 2, m] to [N, K, m]."""
    present, absent = pairs.unbind(dim=-2)
    return absent + q[..., None] * (present - absent)
