"""The shift score: how far an input's features are from those of the training data."""

import numpy as np
import torch
from sklearn.covariance import ledoit_wolf
from torch import Tensor, nn
from torch.nn import functional

# The score is 0 at the first of these quantiles of the validation data, and 1 at the second.
_QUANTILES = (0.95, 0.995)


class ShiftScore(nn.Module):
    """Features h to `shift_score` [N, 1], and to an `embedding` of unit length."""

    centre: Tensor
    whiten: Tensor

    def __init__(self, train: Tensor, val: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", train.mean(dim=0))
        covariance, _ = ledoit_wolf(train.double().numpy())
        variances, axes = np.linalg.eigh(covariance)
        floor = max(1e-6 * variances.max(), 1e-12)
        self.register_buffer("whiten", torch.tensor(axes / np.sqrt(variances.clip(floor))).float())
        low, high = np.quantile(self._distance(val).numpy(), _QUANTILES).tolist()
        self.low, self.span = low, max(high - low, 0.05)

    def forward(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return (self._distance(h) - self.low) / self.span, functional.normalize(h - self.centre)

    def _distance(self, h: Tensor) -> Tensor:
        return (((h - self.centre) @ self.whiten).square().sum(dim=1, keepdim=True) + 1e-6).log()
