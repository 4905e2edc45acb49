"""Looks into a picture's backbone at each place of its last feature map."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


class Spotter(nn.Module):
    """Scores concepts at each place, as the cosine between its features and a concept's vector."""

    def __init__(self, channels: int, concepts: int) -> None:
        super().__init__()
        self.centre: Tensor = nn.Buffer(torch.zeros(channels))
        self.vectors = nn.Parameter(torch.randn(concepts, channels))

    def directions(self, cells: Tensor) -> Tensor:
        """Centres the features [N, places, channels], and brings each place's to unit length."""
        return functional.normalize(cells - self.centre, dim=2, eps=1e-4)

    def cosines(self, directions: Tensor) -> Tensor:
        """Returns the scores [N, places, K]."""
        return directions @ functional.normalize(self.vectors, dim=1).T

    def forward(self, cells: Tensor) -> Tensor:
        """Returns each concept's highest score [N, K]."""
        return self.cosines(self.directions(cells)).amax(dim=1)


class FeatureMap(nn.Module):
    """A picture's backbone that gives its last map [N, places, channels], in reading order.

    A backbone with no map has one place, which is its output. `grid` is the map's height and width.
    """

    def __init__(self, main: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.main, self.layer, self._is_channels_last = main, "", False
        shapes = _output_shapes(main, example)
        # A transformer's tokens follow its class token and its like, and form a square.
        maps: list[tuple[str, torch.Size]] = [
            (n, s) for n, s in shapes if len(s) == 4 and min(s[2:]) > 1
        ]
        maps += [(n, s) for n, s in shapes if len(s) == 3 and s[1] >= 4]
        self.layer, shape = maps[-1] if maps else shapes[-1]
        self._is_channels_last = len(shape) == 4 and any(
            getattr(module, "output_fmt", "") == "NHWC" for module in main.modules()
        )
        if len(shape) == 4:
            *self.grid, self.channels = (
                shape[1:] if self._is_channels_last else (*shape[2:], shape[1])
            )
        else:
            self.grid, self.channels = [math.isqrt(shape[1]) if maps else 1] * 2, shape[-1]

    def extra_repr(self) -> str:
        return f"layer={self.layer!r}"

    @contextmanager
    def watching(self) -> Iterator[list[Tensor]]:
        """Collects the layer's outputs as `main` runs. The last is the map, for `cells`."""
        seen: list[Tensor] = []
        with self.main.get_submodule(self.layer).register_forward_hook(
            lambda _, __, output: seen.append(output)
        ):
            yield seen

    def cells(self, output: Tensor) -> Tensor:
        """Lays the layer's output out as [N, places, channels]."""
        if output.ndim == 4:
            return output.flatten(1, 2) if self._is_channels_last else output.flatten(2).mT
        return output[:, -math.prod(self.grid) :] if output.ndim == 3 else output[:, None]

    def forward(self, image: Tensor) -> Tensor:
        with self.watching() as seen:
            self.main(image)
        return self.cells(seen[-1])


class SpottingBackbone(nn.Module):
    """A picture's backbone whose features end with the highest score of each of some concepts."""

    def __init__(self, main: nn.Module, example: Tensor, concepts: int) -> None:
        super().__init__()
        self.places = FeatureMap(main, example)
        self.spotter = Spotter(self.places.channels, concepts)

    def forward(self, image: Tensor) -> Tensor:
        """Turns images into features [N, width + K]."""
        with self.places.watching() as seen:
            h = self.places.main(image)
        return torch.cat([h, self.spotter(self.places.cells(seen[-1]))], dim=1)


@torch.no_grad()
def _output_shapes(net: nn.Module, example: Tensor) -> list[tuple[str, torch.Size]]:
    """The shape that each module gives, in the order in which they finish."""
    shapes = []

    def note(name: str, _: nn.Module, __: object, output: object) -> None:
        if isinstance(output, Tensor):
            shapes.append((name, output.shape))

    with ExitStack() as hooks:
        for name, module in net.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        net.eval()(example)
    return shapes
