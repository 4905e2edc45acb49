"""The shift score: how far an input's features are from those of the training data."""

import warnings

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.covariance import ledoit_wolf
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_train._backbones import FlaggingBackbone
from conceptserve_train._data import Samples
from conceptserve_train._runs import Network

# The score is 0 at the first of these quantiles of the validation data, and 1 at the second.
_QUANTILES = (0.95, 0.995)
_CLUSTERS = 64
# Mahalanobis distance only backs up the angle, so it starts this many deviations behind.
_HANDICAP = 1.0


class ShiftScore(nn.Module):
    """Features h to `shift_score` [N, 1], and to an `embedding` of unit length.

    It takes the larger of two standardised distances. The angle to the nearest cluster sees inputs
    that have lost their detail, which Mahalanobis distance finds typical; that distance sees
    features that are merely too large, which no angle can. With `has_extremity`, the last feature
    is a third distance. The `unwatched` last features play no part.
    """

    def __init__(
        self, train: Tensor, val: Tensor, *, has_extremity: bool = False, unwatched: int = 0
    ) -> None:
        super().__init__()
        self.width, self.has_extremity = train.shape[1] - has_extremity - unwatched, has_extremity
        train = train[:, : self.width]
        self.centre = nn.Buffer(train.mean(dim=0))
        self.whiten = nn.Buffer(whitening(train))
        self.clusters = nn.Buffer(_cluster_directions(train))
        distances = self._distances(val)
        self.spread = nn.Buffer(distances.std(dim=0, correction=0).clamp(min=0.01))
        handicap = torch.tensor([0, _HANDICAP, *[0] * has_extremity]) * self.spread
        self.typical = nn.Buffer(distances.mean(dim=0) + handicap)
        low, high = np.quantile(self._larger_distance(val).numpy(), _QUANTILES).tolist()
        # In a small validation set the two quantiles can all but coincide.
        self.low, self.span = low, max(high - low, 0.5)

    def forward(self, h: Tensor) -> tuple[Tensor, Tensor]:
        score = (self._larger_distance(h) - self.low) / self.span
        return score, functional.normalize(h[:, : self.width] - self.centre)

    def _larger_distance(self, h: Tensor) -> Tensor:
        return ((self._distances(h) - self.typical) / self.spread).amax(dim=1, keepdim=True)

    def _distances(self, features: Tensor) -> Tensor:
        h = features[:, : self.width]
        angle = 1 - (functional.normalize(h) @ self.clusters).amax(dim=1)
        mahalanobis = ((h - self.centre) @ self.whiten).square().sum(dim=1)
        extremity = [features[:, -1].clamp(min=1)] if self.has_extremity else []
        return torch.stack([angle, mahalanobis, *extremity], dim=1).clamp(min=1e-4).log()


def whitening(train: Tensor) -> Tensor:
    """Returns the matrix that gives the rows a unit covariance, by Ledoit and Wolf's estimate."""
    variances, axes = np.linalg.eigh(ledoit_wolf(train.double().numpy())[0])
    floor = max(1e-6 * variances.max(), 1e-12)
    return torch.tensor(axes / np.sqrt(variances.clip(floor))).float()


def _cluster_directions(train: Tensor) -> Tensor:
    method = KMeans(min(_CLUSTERS, max(1, len(train) // 10)), n_init=1, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # Fewer distinct rows than clusters do no harm.
        centres = method.fit(functional.normalize(train).numpy()).cluster_centers_
    return functional.normalize(torch.tensor(centres)).T.contiguous()


def with_extremity(network: Network, train: Samples) -> Network:
    """Lets the shift score see a row's extreme values, which a table backbone plays down.

    The model stays the same: its features end in one more, which its neck drops.
    """
    if not isinstance(network.backbone, FlaggingBackbone):
        return network
    backbone = WithExtremity(network.backbone, train.stack(range(len(train))))
    watched = Network(backbone, network.family, network.width + 1)
    watched.neck = _WithoutExtremity(network.neck)  # type: ignore[assignment]
    return watched.eval()


class WithExtremity(nn.Module):
    """A backbone with one more feature: the row's largest distance from the mean, in deviations."""

    def __init__(self, backbone: FlaggingBackbone, rows: Tensor) -> None:
        super().__init__()
        self.backbone, self.normalise = backbone, backbone.normalise
        # A rare category is far from the mean too, and is nothing unknown.
        is_binary = ((rows == 0) | (rows == 1) | rows.isnan()).all(dim=0)
        self.is_measured = nn.Buffer(nn.functional.pad(1 - is_binary.float(), (0, len(is_binary))))

    def forward(self, features: Tensor) -> Tensor:
        """Returns the features [N, width + 1]."""
        x = self.backbone.scaled(features)
        extremity = (x.abs() * self.is_measured).amax(dim=1, keepdim=True)
        return torch.cat([self.backbone.of_scaled(x), extremity], dim=1)


class _WithoutExtremity(nn.Module):
    """A neck that drops that last feature."""

    def __init__(self, neck: nn.Module) -> None:
        super().__init__()
        self.neck = neck

    def forward(self, features: Tensor) -> Tensor:
        h: Tensor = self.neck(features[:, :-1])
        return h
