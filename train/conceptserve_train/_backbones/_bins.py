"""A table backbone that can bend at each column's quantiles, as boosted trees can."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ._imputation import FlaggingBackbone

# In standard deviations. Narrower bins are ties, and their slopes would overflow fp16.
_NARROWEST = 0.01


class BinnedBackbone(FlaggingBackbone):
    """An MLP whose first layer also reads how far each value is through each of a few bins.

    This is the piecewise linear encoding of Gorishniy et al., "On Embeddings for Numerical Features
    in Tabular Deep Learning", NeurIPS 2022. Its weights start at zero.
    """

    def __init__(self, features: int, hidden_layers: Sequence[int], bins: int) -> None:
        super().__init__(features, hidden_layers)
        self.bins = bins
        self.starts: Tensor = nn.Buffer(torch.zeros(features, bins))
        self.slopes: Tensor = nn.Buffer(torch.zeros(features, bins))
        self.usual: Tensor = nn.Buffer(torch.zeros(features * bins))
        self.from_bins = nn.Linear(features * bins, hidden_layers[0], bias=False)
        nn.init.zeros_(self.from_bins.weight)

    @torch.no_grad()
    def fit(self, rows: Tensor) -> None:
        """Also puts the bins' edges at the quantiles of each column of more than two values."""
        super().fit(rows)
        x = self.scaled(rows).clamp(self.lowest, self.highest)
        ordered = x[:, : rows.shape[1]].sort(dim=0).values
        edges = ordered[torch.linspace(0, len(x) - 1, self.bins + 1).round().long()].T
        widths, is_graded = edges.diff(dim=1), ordered.diff(dim=0).count_nonzero(dim=0) > 2
        self.starts = edges[:, :-1].contiguous()
        self.slopes = torch.where((widths > _NARROWEST) & is_graded[:, None], 1 / widths, 0)
        self.usual = self._binned(x).mean(dim=0)

    def of_scaled(self, x: Tensor) -> Tensor:
        x = x.clamp(self.lowest, self.highest)
        h = self.net[0](x.sign() * (x.abs() + 1).log())  # type: ignore[index]
        h = h + self.from_bins(self._binned(x) - self.usual)
        features: Tensor = self.net[1:](h)  # type: ignore[index]
        return features

    def _binned(self, x: Tensor) -> Tensor:
        columns = x[:, : len(self.starts), None]
        return ((columns - self.starts) * self.slopes).clamp(0, 1).flatten(1)
