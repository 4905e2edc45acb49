"""The novelty score: whether a picture shows none of the classes that the model was taught.

Its four signs were chosen by leaving a known class out of training: see `benchmarks.unknown_class`.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._decision import SHIFTED_ABOVE
from conceptserve_train._backbones import Standardise
from conceptserve_train._runs import Network
from ._evidence import repeatable
from ._shift_score import whitening

# The share of the validation pictures that are flagged. It leaves room for sampling error, so that
# at most one familiar picture in twenty is referred.
_FLAGGED = 0.038
# The guard's own score flags a picture too, but only from this much higher than in the guard.
_HANDICAP = 0.5
# The score is 0 at this quantile of the validation data.
_ORDINARY = 0.9
# A class's usual distance starts from that of all classes, which counts as this many pictures.
_POOLED_WEIGHT = 20
# Between two classes their scales are blended, so that rounding cannot make the score jump.
_BLEND = 20
_LEAST_SPREAD, _TINY = 0.02, 1e-6
_HIDDEN, _STEPS, _ROWS = 64, 400, 256


class Novelty(nn.Module):
    """Features h and their shift score to `novelty` [N, 1], which replies give in its place.

    A fine-tuned network puts a cell of an unknown kind close to some class, so distance alone
    misses it. This adds up four standardised signs: distance from the nearest class, unsure
    concepts, concepts that go together in no class, and likeness to made-up strangers.

    Args:
        network: The model.
        train: Features of training pictures.
        labels: Their classes.
        strangers: Features of made-up pictures of no class.
        val: Features of the validation pictures.
        shift_scores: Those pictures' shift scores.
        width: How many of the features are the picture's, if a row's follow them.
    """

    @torch.no_grad()
    def __init__(
        self,
        network: Network,
        train: Tensor,
        labels: Tensor,
        strangers: Tensor,
        val: Tensor,
        shift_scores: Tensor,
        width: int | None = None,
    ) -> None:
        super().__init__()
        self.neck, self.family, self.width = network.neck, network.family, width
        members = (labels[:, None] == labels.unique()).float()  # [N, classes]
        self.distance = _ClassDistance(train[:, :width], members, val[:, :width])
        self.detector = _fit_detector(train[:, :width], strangers[:, :width])
        p = torch.cat([self.family.encode(self.neck(rows))[0] for rows in train.split(_ROWS)])
        rates = (members.T @ p + 0.5) / (members.sum(dim=0)[:, None] + 1)
        self.surprisals = nn.Buffer(-torch.cat([rates, 1 - rates], dim=1).log().T.contiguous())

        signs = torch.cat([self.signs(rows) for rows in val.split(_ROWS)])
        self.usual = nn.Buffer(signs.mean(dim=0))
        self.spread = nn.Buffer(signs.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD))
        totals = ((signs - self.usual) / self.spread).sum(dim=1).numpy()
        is_flagged = shift_scores.ravel().numpy() - _HANDICAP > SHIFTED_ABOVE
        left = max(_FLAGGED - is_flagged.mean(), 0) / (1 - is_flagged.mean())
        # Above the case that sets it, whose last digits change with the batch.
        self.cut = float(np.quantile(totals[~is_flagged], 1 - left, method="higher")) + 0.01
        self.span = max((self.cut - float(np.quantile(totals, _ORDINARY))) / SHIFTED_ABOVE, 2.0)

    def forward(self, h: Tensor, shift_score: Tensor) -> Tensor:
        total = ((self.signs(h) - self.usual) / self.spread).sum(dim=1, keepdim=True)
        return (SHIFTED_ABOVE + (total - self.cut) / self.span).maximum(shift_score - _HANDICAP)

    def signs(self, h: Tensor) -> Tensor:
        """Returns the four signs [N, 4], before they are standardised."""
        p = self.family.encode(self.neck(h))[0]
        both = torch.cat([p, 1 - p], dim=1)
        entropy = -(both * both.clamp(min=_TINY).log()).sum(dim=1)
        misfit = (both @ self.surprisals).amin(dim=1).log()
        own = h[:, : self.width]
        likeness = self.detector(_roots(own))[:, 0]
        return torch.stack([self.distance(own), entropy, misfit, likeness], dim=1)


class _ClassDistance(nn.Module):
    """The log Mahalanobis distance to the nearest class, against what is usual for that class."""

    def __init__(self, train: Tensor, members: Tensor, val: Tensor) -> None:
        super().__init__()
        means = members.T @ train / members.sum(dim=0)[:, None]
        self.mean = nn.Buffer(train.mean(dim=0))
        self.whiten = nn.Buffer(whitening(train - members @ means))
        self.means = nn.Buffer(((means - self.mean) @ self.whiten).T.contiguous())

        distances, nearest = self._nearest(val)
        weights = nearest + _POOLED_WEIGHT / len(val)
        weights = weights / weights.sum(dim=0)
        self.usual = nn.Buffer(distances @ weights)
        variance = ((distances[:, None] - self.usual).square() * weights).sum(dim=0)
        self.spread = nn.Buffer(variance.sqrt().clamp(min=_LEAST_SPREAD))

    def forward(self, h: Tensor) -> Tensor:
        distances, nearest = self._nearest(h)
        return (nearest * (distances[:, None] - self.usual) / self.spread).sum(dim=1)

    def _nearest(self, h: Tensor) -> tuple[Tensor, Tensor]:
        white = (h - self.mean) @ self.whiten
        # Each squared distance, less the part that all classes share.
        own = self.means.square().sum(dim=0) - 2 * white @ self.means
        least = white.square().sum(dim=1) + own.amin(dim=1)
        return least.clamp(min=_TINY).log() / 2, (-own / _BLEND).softmax(dim=1)


def _roots(h: Tensor) -> Tensor:
    return h.sign() * h.abs().sqrt()


def _fit_detector(train: Tensor, strangers: Tensor) -> nn.Module:
    """Trains a small network to tell the two apart."""
    rows = _roots(torch.cat([train, strangers]))
    is_stranger = (torch.arange(len(rows)) >= len(train)).float()[:, None]
    scaling = Standardise(rows.shape[1])
    scaling.fit(rows)
    scaling.std += 1e-3  # A channel that is nearly always off must not be magnified.
    with repeatable(), torch.enable_grad():
        layers = nn.Linear(rows.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1)
        detector = nn.Sequential(scaling, nn.Dropout(0.3), *layers)
        optimizer = torch.optim.AdamW(detector.parameters(), 2e-3, weight_decay=0.1, fused=True)
        for drawn in torch.randint(len(rows), (_STEPS, _ROWS)):
            optimizer.zero_grad()
            logits = detector(rows[drawn])
            functional.binary_cross_entropy_with_logits(logits, is_stranger[drawn]).backward()
            optimizer.step()
    return detector.eval().requires_grad_(False)
