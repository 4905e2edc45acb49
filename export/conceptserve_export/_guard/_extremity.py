"""Lets the shift score see an extreme value in a table's row, which the backbone plays down."""

import torch
from torch import Tensor, nn

from conceptserve_train._backbones import FlaggingBackbone
from conceptserve_train._data import Samples
from conceptserve_train._runs import Network


def with_extremity(network: Network, train: Samples) -> Network:
    """The same model. A table backbone's features end in one more, which its neck drops."""
    if not isinstance(network.backbone, FlaggingBackbone):
        return network
    backbone = WithExtremity(network.backbone, train.stack(range(len(train))))
    watched = Network(backbone, network.family, network.width + 1)
    watched.neck = _WithoutExtremity(network.neck)  # type: ignore[assignment]
    return watched.eval()


class WithExtremity(nn.Module):
    """h, and how many standard deviations the row's farthest measurement is from its mean."""

    is_measured: Tensor

    def __init__(self, backbone: FlaggingBackbone, rows: Tensor) -> None:
        super().__init__()
        self.backbone, self.normalise = backbone, backbone.normalise
        # A rare category is far from the mean too, and is nothing unknown.
        is_binary = ((rows == 0) | (rows == 1) | rows.isnan()).all(dim=0)
        self.register_buffer(
            "is_measured", nn.functional.pad(1 - is_binary.float(), (0, len(is_binary)))
        )

    def forward(self, features: Tensor) -> Tensor:
        x = self.backbone.scaled(features)
        extremity = (x.abs() * self.is_measured).amax(dim=1, keepdim=True)
        return torch.cat([self.backbone.of_scaled(x), extremity], dim=1)


class _WithoutExtremity(nn.Module):
    def __init__(self, neck: nn.Module) -> None:
        super().__init__()
        self.neck = neck

    def forward(self, features: Tensor) -> Tensor:
        h: Tensor = self.neck(features[:, :-1])
        return h
