"""A family's own rejection of unfamiliar inputs, on the scale of the shift score."""

from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from conceptserve_runtime._decision import SHIFTED_ABOVE

# Each sign rejects the validation inputs above this quantile, as in the GlanceNets paper.
_ACCEPTED = 0.95
# A sign's median gives about the score that the guard gives an ordinary input.
_ORDINARY, _LEAST_SPAN = -1.0, 0.1


@runtime_checkable
class Rejecting(Protocol):
    """A family that can tell how strange an input is."""

    def strangeness(self, h: Tensor) -> Tensor:
        """Returns signs [N, S] on a log scale, each higher for a stranger input."""


class Rejection(nn.Module):
    """Features h to a score [N, 1], which is above `SHIFTED_ABOVE` if any sign is too high."""

    @torch.no_grad()
    def __init__(self, neck: nn.Module, family: Rejecting, val: Tensor) -> None:
        super().__init__()
        self.neck, self.family = neck, family
        signs = family.strangeness(neck(val))
        # Above the case that sets it, whose last digits change with the batch.
        self.cuts = nn.Buffer(signs.quantile(_ACCEPTED, dim=0, interpolation="higher") + 1e-3)
        span = (self.cuts - signs.median(dim=0).values).clamp(min=_LEAST_SPAN)
        self.slopes = nn.Buffer((SHIFTED_ABOVE - _ORDINARY) / span)

    def forward(self, h: Tensor) -> Tensor:
        beyond = (self.family.strangeness(self.neck(h)) - self.cuts) * self.slopes
        return SHIFTED_ABOVE + beyond.amax(dim=1, keepdim=True)
