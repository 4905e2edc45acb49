"""Table backbones that take NaN for a missing value, so that the encoder graph does too."""

from collections.abc import Sequence
from itertools import islice

import torch
from torch import Tensor, nn

from ._builders import TableBackbone, mlp

# Flags of 0 and 1 are learned too slowly beside standardised columns.
_FLAG_GAIN = 4
# A tail is this share of the rows, and at most this many.
_TAIL_SHARE, _TAIL_ROWS = 0.01, 50


class FlaggingBackbone(TableBackbone):
    """An MLP that gets the training mean for a missing value, and a flag for each column.

    That a test was not ordered says much about a patient. The flag of a column that training never
    saw missing has no effect.

    Values far from the mean count by their logarithm, and those in a column's thin tail count as
    the tail's start. Laboratory values have long tails, along which an MLP would carry on whatever
    slope a few rows gave it.
    """

    def __init__(self, features: int, hidden_layers: Sequence[int]) -> None:
        net = mlp([features, *hidden_layers])
        for first in net[:1]:
            assert isinstance(first, nn.Linear)
            first.weight = nn.Parameter(nn.functional.pad(first.weight.detach(), (0, features)))
            first.in_features = 2 * features
        super().__init__(net, features)
        self.missing_rate: Tensor = nn.Buffer(torch.zeros(features))
        self.lowest: Tensor = nn.Buffer(torch.full((2 * features,), -torch.inf))
        self.highest: Tensor = nn.Buffer(torch.full((2 * features,), torch.inf))

    @torch.no_grad()
    def fit(self, rows: Tensor) -> None:
        """Takes the scales, the rates of missing values and the tails from the training rows."""
        super().fit(rows)
        rate = self.missing_rate = rows.isnan().float().mean(dim=0)
        # Few rows would correct the random start of a flag that is seldom raised, so it is small.
        bound = 2 * (rate * (1 - rate) / len(rate)).sqrt()
        for first in islice(self.net.parameters(), 1):
            first[:, len(rate) :].uniform_(-1, 1).mul_(bound)
        self.lowest, self.highest = _without_tails(self.scaled(rows))

    def forward(self, features: Tensor) -> Tensor:
        return self.of_scaled(self.scaled(features))

    def of_scaled(self, x: Tensor) -> Tensor:
        """Computes the features from the standardised columns and their flags."""
        x = x.clamp(self.lowest, self.highest)
        h: Tensor = self.net(x.sign() * (x.abs() + 1).log())
        return h

    def scaled(self, features: Tensor) -> Tensor:
        """Returns the standardised columns and their flags, [N, 2 * F]."""
        missing, mean, std = features.isnan(), self.normalise.mean, self.normalise.std
        centred = torch.where(missing, 0, features - mean)
        flags = _FLAG_GAIN * (missing.float() - self.missing_rate)
        return torch.cat([centred, flags], dim=1) / torch.cat([std, torch.ones_like(std)])


def _without_tails(columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's range. A tail that is all it has to one side, as a rare category is, stays."""
    ordered = columns.sort(dim=0).values
    tail = min(int(_TAIL_SHARE * len(ordered)), _TAIL_ROWS)
    low, median, high = ordered[tail], ordered[len(ordered) // 2], ordered[-1 - tail]
    return low.where(low < median, ordered[0]), high.where(high > median, ordered[-1])


class FillingBackbone(TableBackbone):
    """A backbone that learns a value to fill each column's gaps, for a `net` with no flags."""

    def __init__(self, net: nn.Module, features: int) -> None:
        super().__init__(net, features)
        self.stand_in = nn.Parameter(torch.zeros(features))

    def scaled(self, features: Tensor) -> Tensor:
        """Returns the standardised columns, filled."""
        mean, std = self.normalise.mean, self.normalise.std
        return torch.where(features.isnan(), self.stand_in * std, features - mean) / std
