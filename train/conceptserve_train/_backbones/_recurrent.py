"""A recurrent backbone for signals, from which `analyze` extracts a state machine."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._builders import Standardise
from ._stateful import StatefulBackbone

# A longer signal is read several samples at a time.
_MOST_STEPS = 250


class RecurrentBackbone(StatefulBackbone):
    """A GRU, whose last state is its features. Each state rests on the samples so far alone."""

    def __init__(self, channels: int, samples: int, width: int) -> None:
        super().__init__()
        self.step = math.ceil(samples / _MOST_STEPS)
        self.lead_in = -samples % self.step
        self.normalise = Standardise(channels)
        self.net = nn.GRU(channels * self.step, width, batch_first=True)
        # From the start, some units remember for a few steps and some for all of them: Tallec and
        # Ollivier, "Can recurrent neural networks warp time?", ICLR 2018.
        update_gate = self.net.get_parameter("bias_hh_l0").data[width : 2 * width]
        update_gate.uniform_(0, math.log(samples / self.step))
        # From zeros, noise would decide the answer until the first event, and no machine can
        # follow that.
        self.start = nn.Parameter(torch.randn(width).sign())

    def fit(self, signals: Tensor) -> None:
        """Takes each channel's scale from training signals [N, channels, samples]."""
        self.normalise.fit(signals.mT.flatten(0, 1))

    def with_states(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the last state, and the state after each step [N, steps, width]."""
        samples = functional.pad(self.normalise(inputs.mT), (0, 0, self.lead_in, 0))
        start = self.start.expand(1, inputs.shape[0], -1).contiguous()
        states: Tensor = self.net(samples.unflatten(1, (-1, self.step)).flatten(2), start)[0]
        return states[:, -1], states
