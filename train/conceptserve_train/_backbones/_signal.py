"""Backbones for signals. The default learns nothing, so a hundred recordings are enough for it."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ._builders import Standardise

_TAPS, _DILATIONS, _KERNELS, _THRESHOLDS, _MOST_MIXED = 9, 12, 96, 2, 8
# A longer signal is averaged down to about this many samples.
_MOST_STEPS = 2500
# Heat maps have as many stretches as divide the length best.
_STRETCHES = range(64, 31, -1)
# The width of a threshold's ramp, in standard deviations. A step would flip on a rounding error.
_SOFTNESS = 0.02
_LEAST_SPREAD = 1e-3
_BATCH = 8


class SignalBackbone(nn.Module):
    """A backbone for signals. `net` gets each channel without its mean, in its usual amplitude."""

    def __init__(self, net: nn.Module, channels: int) -> None:
        super().__init__()
        self.net = net
        self.amplitude: Tensor = nn.Buffer(torch.ones(channels, 1))

    @torch.no_grad()
    def fit(self, signals: Tensor) -> None:
        """Takes its scales from training signals [N, channels, samples], before training."""
        usual = signals.std(dim=2).median(dim=0).values[:, None]
        self.amplitude = usual.where(usual > 0, 1)
        if isinstance(self.net, Rocket):
            self.net.fit(self.scaled(signals))

    def forward(self, signal: Tensor) -> Tensor:
        """Turns signals [N, channels, samples] into features [N, width]."""
        h: Tensor = self.net(self.scaled(signal))
        return h.flatten(1)

    def scaled(self, signal: Tensor) -> Tensor:
        """Returns what `net` gets."""
        # The first sample goes first: in float32, the mean of a large offset would lose digits.
        moved = signal - signal[..., :1]
        return (moved - moved.mean(dim=2, keepdim=True)) / self.amplitude


class Rocket(nn.Module):
    """Fixed random kernels, each giving the share of the time that it is above a threshold.

    After Dempster et al., "MiniRocket", KDD 2021: kernels of -1 and 2 over sums of channels, at
    many dilations, with thresholds at quantiles of the training data. Here there are fewer
    features, the thresholds are soft, and the share is taken stretch by stretch, for heat maps.

    It gives the features' `width` principal components. On the features themselves, a head that
    few recordings train would keep much of its random start.
    """

    def __init__(self, channels: int, samples: int, width: int) -> None:
        super().__init__()
        self.step = math.ceil(samples / _MOST_STEPS)
        steps = samples // self.step
        self.stretches = min(_STRETCHES, key=lambda count: steps % count) if steps > 64 else steps
        # The longest kernel spans a third of the signal. More are short, as those tell the most.
        longest = max(steps / (3 * (_TAPS - 1)), 1)
        exponents = np.linspace(0, 1, _DILATIONS) ** 1.35
        self.dilations = (longest**exponents).round().astype(int).tolist()

        shape = (_DILATIONS, _KERNELS)
        taps = torch.where(torch.rand(*shape, 1, _TAPS).argsort(dim=3) < _TAPS // 3, 2.0, -1.0)
        mixed = (min(channels, _MOST_MIXED) + 1) ** torch.rand(*shape, 1)
        is_read = torch.rand(*shape, channels).argsort(dim=2) < mixed.floor()
        self.kernels: Tensor = nn.Buffer(is_read[..., None] * taps)  # [D, kernels, channels, taps]
        self.thresholds: Tensor = nn.Buffer(torch.zeros(*shape, _THRESHOLDS, 1))
        self.normalise = Standardise(features := _DILATIONS * _KERNELS * _THRESHOLDS)
        self.components: Tensor = nn.Buffer(torch.zeros(width, features))

    @torch.no_grad()
    def fit(self, signals: Tensor) -> None:
        """Places the thresholds and finds the components, from `width` signals or more."""
        x = self._coarse(signals)
        for at in range(_DILATIONS):
            some = torch.cat(
                [self._responses(part, at)[..., at % 7 :: 7] for part in x.split(_BATCH)]
            )
            ordered = some.transpose(0, 1).flatten(1).sort(dim=1).values
            ramp = (_SOFTNESS * ordered.std(dim=1)).clamp(min=_LEAST_SPREAD)[:, None, None]
            drawn = torch.randint(ordered.shape[1], (_KERNELS, _THRESHOLDS))
            self.thresholds[at] = ordered.gather(1, drawn)[..., None] / ramp
            self.kernels[at] /= ramp
        shares = torch.cat([self._shares(part).mean(dim=2) for part in x.split(_BATCH)])
        self.normalise.fit(shares)
        self.normalise.std.clamp_(min=_LEAST_SPREAD)
        _, spreads, axes = torch.linalg.svd(self.normalise(shares).double(), full_matrices=False)
        # Half way to whitened, or gradient descent would learn from the first few alone.
        scales = (spreads.square() / axes.shape[1] + 1) ** -0.25
        self.components = (scales[:, None] * axes)[: len(self.components)].float()

    def forward(self, signal: Tensor) -> Tensor:
        shares = self._shares(self._coarse(signal))
        cells = (shares - self.normalise.mean[:, None]) / self.normalise.std[:, None]
        # As a grid of one row, in which export finds the heat maps.
        return (self.components @ cells)[:, :, None].mean(dim=(2, 3))

    def _coarse(self, signal: Tensor) -> Tensor:
        return functional.avg_pool1d(signal, self.step) if self.step > 1 else signal

    def _responses(self, x: Tensor, at: int) -> Tensor:
        reach = self.dilations[at] * (_TAPS // 2)
        padded = functional.pad(x, (reach, reach), "reflect")
        return functional.conv1d(padded, self.kernels[at], dilation=self.dilations[at])

    def _shares(self, x: Tensor) -> Tensor:
        """Returns [N, features, stretches], from -1 for always below to 1 for always above."""
        length, parts = x.shape[2] // self.stretches, []
        for at in range(_DILATIONS):
            responses = self._responses(x, at)[:, :, None, : length * self.stretches]
            above = (responses - self.thresholds[at]).clamp(-1, 1)
            parts.append(above.reshape(-1, _KERNELS * _THRESHOLDS, self.stretches, length).mean(3))
        return torch.cat(parts, dim=1)
