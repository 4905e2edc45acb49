"""Table backbones that take NaN for a missing value, so that the encoder graph does too."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from conceptserve_train._backbones import TableBackbone, mlp


class FlaggingBackbone(TableBackbone):
    """An MLP that gets the training mean for a missing value, and a flag for each column.

    That a test was not ordered says much about a patient. The flags' weights start at 0, and stay
    there for a column that training never saw missing.

    Values far from the mean count by their logarithm. Laboratory values have long tails, along
    which an MLP would carry on whatever slope it had where the data ran out.
    """

    def __init__(self, features: int, hidden_layers: Sequence[int]) -> None:
        net = mlp([features, *hidden_layers])
        first = net[0]
        assert isinstance(first, nn.Linear)
        first.weight = nn.Parameter(nn.functional.pad(first.weight.detach(), (0, features)))
        first.in_features = 2 * features
        super().__init__(net, features)

    def forward(self, features: Tensor) -> Tensor:
        return self.of_scaled(self.scaled(features))

    def of_scaled(self, x: Tensor) -> Tensor:
        """h, from the standardised columns and their flags."""
        h: Tensor = self.net(x.sign() * (x.abs() + 1).log())
        return h

    def scaled(self, features: Tensor) -> Tensor:
        missing, mean, std = features.isnan(), self.normalise.mean, self.normalise.std
        centred = torch.where(missing, 0, features - mean)
        return torch.cat([centred, missing.float()], dim=1) / torch.cat([std, torch.ones_like(std)])


class FillingBackbone(TableBackbone):
    """For a `net` that takes one number for each column: it learns each column's stand-in."""

    def __init__(self, net: nn.Module, features: int) -> None:
        super().__init__(net, features)
        self.stand_in = nn.Parameter(torch.zeros(features))

    def scaled(self, features: Tensor) -> Tensor:
        mean, std = self.normalise.mean, self.normalise.std
        return torch.where(features.isnan(), self.stand_in * std, features - mean) / std
