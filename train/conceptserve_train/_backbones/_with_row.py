"""The backbone for an image, a text, a signal or a graph together with a row."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ._imputation import FlaggingBackbone

# The row's columns together weigh as much as this share of the other input's features. Column for
# column, one age would be lost among five hundred features of a picture.
_ROW_SHARE = 0.1


class RowJoin(nn.Module):
    """Appends a row's standardised columns, and flags for their gaps, to the features `h`.

    It learns nothing, so it can be frozen with the rest. The family's layers read the columns.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.columns, self.width = FlaggingBackbone(features, ()), 2 * features
        self.share: Tensor = nn.Buffer(torch.tensor(_ROW_SHARE))

    def forward(self, h: Tensor, features: Tensor) -> Tensor:
        rate = self.columns.missing_rate
        # A flag that training never raised would meet weights that are still random.
        is_learned = torch.cat([torch.ones_like(rate), (rate > 0).float()])
        gain = (self.share * h.shape[1] / len(rate)).sqrt().clamp(min=1)
        row = self.columns(features) * (gain * is_learned)
        # A sum, not a concatenation: heat maps give it many `h` for one row.
        return nn.functional.pad(h, (0, self.width)) + nn.functional.pad(row, (h.shape[1], 0))


class WithRowBackbone(nn.Module):
    """A backbone for a pair of inputs: that of `main`, and rows."""

    def __init__(self, main: nn.Module, features: int) -> None:
        super().__init__()
        self.main, self.join = main, RowJoin(features)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        h: Tensor = self.join(self.main(inputs[0]).float(), inputs[1])
        return h
