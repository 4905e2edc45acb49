"""A student's network: a light backbone that gives features as wide as its teacher's."""

from typing import Any

import torch
from torch import Tensor, nn

from ._builders import ImageBackbone

#: As accurate on validation data as MobileNetV3, and all of its layers can run in int8.
DEFAULT_STUDENT = "timm/mobilenetv4_conv_small.e2400_r224_in1k"


class StudentNet(nn.Module):
    """Projects the features of `net` to `width`, for pictures of that `size`.

    A timm network's last grid is projected cell by cell, and then averaged. That leaves out
    the wide layer with which a MobileNet ends, and ending in an average gives heat maps.
    """

    def __init__(self, net: nn.Module, width: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.net: Any = net.eval()
        with torch.no_grad():
            blank = torch.zeros(2, 3, *size)
            features = getattr(net, "forward_features", None)
            grid = features(blank) if features else None
            self.has_grid = (
                grid is not None and grid.ndim == 4 and grid.shape[1] == self.net.num_features
            )
            self.projection = nn.Conv2d(self._cells(blank).shape[1], width, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        """Turns pictures [N, 3, H, W] into features [N, width]."""
        cells: Tensor = self.projection(self._cells(pictures))
        return cells.mean(dim=(2, 3))

    def _cells(self, pictures: Tensor) -> Tensor:
        cells: Tensor = (
            self.net.forward_features(pictures)
            if self.has_grid
            else self.net(pictures).flatten(1)[..., None, None]
        )
        return cells


def make_student(backbone: ImageBackbone, width: int, size: tuple[int, int]) -> ImageBackbone:
    """Gives the backbone, in place, the `width` of a teacher's features."""
    backbone.net = StudentNet(backbone.net, width, size)
    return backbone
