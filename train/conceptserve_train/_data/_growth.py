"""Growing pictures, which about halves the work of fine-tuning.

The early epochs see smaller pictures. The later ones see the full size, and leave the first layers
as they are: those have few weights, and the largest feature maps to pass gradients through.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._samples import Given

_EARLY_SHARE = 0.6
# Convolutional backbones halve a picture five times.
_STEP = 32
# Cropping keeps sizes and fine textures, which are often the concepts. Scaling does the rest.
_LEAST_CROP = 0.75
# The first layers are those whose maps have this share of the picture's side, or more.
_LARGE_MAP = 1 / 4
# If they hold more of the weights than this, the rest could not learn without them.
_FEW_WEIGHTS = 0.05


@dataclass(frozen=True)
class Growth:
    """The pictures' longer side in each of the `epochs`, from `first` to `full`."""

    first: int
    full: int
    epochs: int
    #: The parameters that stop learning after the early epochs, by their names in the backbone.
    first_layers: frozenset[str] = frozenset()

    @property
    def early_epochs(self) -> int:
        """How many epochs see smaller pictures."""
        return int(_EARLY_SHARE * self.epochs) if self.first < self.full else 0

    def side(self, epoch: int) -> int:
        """The side in that epoch, counted from 0."""
        if epoch >= self.early_epochs:
            return self.full
        gained = (self.full - self.first) * epoch // self.early_epochs
        return self.first + gained // _STEP * _STEP

    def hold_first_layers(self, backbone: nn.Module, epoch: int | None) -> None:
        """Says whether the first layers learn in that epoch. With None, they can again."""
        learns = epoch is None or not 0 < self.early_epochs <= epoch
        for name in self.first_layers:
            backbone.get_parameter(name).requires_grad_(learns)

    def shrink(self, given: Given, epoch: int, *, at_random: bool) -> Given:
        """Brings a batch of pictures [N, H, W, 3], with any rows beside it, to the epoch's size."""
        if (side := self.side(epoch)) == self.full:
            return given
        if isinstance(given, Tensor):
            return self._smaller(given, side / self.full, at_random)
        return [self._smaller(given[0], side / self.full, at_random), *given[1:]]

    @staticmethod
    def _smaller(pictures: Tensor, share: float, at_random: bool) -> Tensor:
        planes, size = pictures.permute(0, 3, 1, 2), []
        for axis, length in enumerate(pictures.shape[1:3], start=2):
            kept = max(1, round(length * max(share, _LEAST_CROP)))
            start = int(torch.randint(length - kept + 1, ())) if at_random else (length - kept) // 2
            planes = planes.narrow(axis, start, kept)
            size.append(max(1, round(length * share)))
        planes = planes if planes.is_cpu else planes.float()  # Only a CPU resizes bytes.
        smaller = functional.interpolate(planes, size, mode="bilinear", antialias=True)
        return smaller.permute(0, 2, 3, 1).contiguous()


@torch.no_grad()
def first_layers(backbone: nn.Module, example: Given) -> frozenset[str]:
    """Names the parameters of the layers with large feature maps, by running `example`."""
    height = (example if isinstance(example, Tensor) else example[0]).shape[1]
    found: set[nn.Parameter] = set()

    def note(layer: nn.Module, _: object, maps: Tensor) -> None:
        if maps.shape[2] >= _LARGE_MAP * height:
            found.update(each for each in layer.parameters() if each.requires_grad)

    layers = (each for each in backbone.modules() if isinstance(each, nn.Conv2d | nn.BatchNorm2d))
    hooks = [layer.register_forward_hook(note) for layer in layers]
    backbone.eval()(example)
    for hook in hooks:
        hook.remove()
    if sum(map(torch.numel, found)) > _FEW_WEIGHTS * sum(map(torch.numel, backbone.parameters())):
        return frozenset()
    return frozenset(name for name, each in backbone.named_parameters() if each in found)
