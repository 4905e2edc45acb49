"""The novelty score: whether a picture shows none of the classes that the model was taught.

Its four signs were chosen by leaving a known class out of training: see `benchmarks.unknown_class`.
"""

import numpy as np
import torch
from torch import Tensor, nn

from conceptserve_runtime._decision import SHIFTED_ABOVE
from conceptserve_train._runs import Network
from ._shift_score import whitening

# The share of the validation pictures that this and the shift score flag together. It leaves room
# for sampling error, so that at most one familiar picture in twenty is referred.
_FLAGGED = 0.038
# The score is 0 at this quantile of the validation data.
_ORDINARY = 0.9
# A sign that hardly varies, as the energy of normalised logits, must not be magnified.
_LEAST_SPREAD = 0.05
_TINY = 1e-6
_ROWS = 256


class Novelty(nn.Module):
    """Features h to `novelty` [N, 1], on the scale of the shift score.

    A fine-tuned network puts a cell of an unknown kind close to some class, so distance alone
    misses it. This adds up four standardised signs: weak logits, distance from every class, unsure
    concepts, and concepts that go together in no class.

    Args:
        network: The model.
        train: Features of training pictures.
        labels: Their classes.
        val: Features of the validation pictures.
        shift_scores: Those pictures' shift scores.
    """

    def __init__(
        self, network: Network, train: Tensor, labels: Tensor, val: Tensor, shift_scores: Tensor
    ) -> None:
        super().__init__()
        self.neck, self.family = network.neck, network.family
        with torch.no_grad():
            self._fit_classes(train, labels)
            signs = torch.cat([self.signs(rows) for rows in val.split(_ROWS)])
        self.usual = nn.Buffer(signs.mean(dim=0))
        self.spread = nn.Buffer(signs.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD))

        totals = ((signs - self.usual) / self.spread).sum(dim=1).numpy()
        is_flagged = shift_scores.ravel().numpy() > SHIFTED_ABOVE
        left = max(_FLAGGED - is_flagged.mean(), 0) / (1 - is_flagged.mean())
        # Above the case that sets it, whose last digits change with the batch.
        self.cut = float(np.quantile(totals[~is_flagged], 1 - left, method="higher")) + 0.01
        self.span = max((self.cut - float(np.quantile(totals, _ORDINARY))) / SHIFTED_ABOVE, 2.0)

    def forward(self, h: Tensor) -> Tensor:
        total = ((self.signs(h) - self.usual) / self.spread).sum(dim=1, keepdim=True)
        return SHIFTED_ABOVE + (total - self.cut) / self.span

    def signs(self, h: Tensor) -> Tensor:
        """Returns [N, 4]: the energy, the distance, and the concepts' entropy and misfit."""
        p, context = self.family.encode(self.neck(h))
        logits = self.family.head(p, context, torch.zeros_like(p), torch.zeros_like(p))["logits"]
        energy = -logits.logsumexp(dim=1)

        white = (h - self.mean) @ self.whiten
        nearest = (self.means.square().sum(dim=0) - 2 * white @ self.means).amin(dim=1)
        distance = (white.square().sum(dim=1) + nearest).clamp(min=_TINY).log() / 2

        both = torch.cat([p, 1 - p], dim=1)
        entropy = -(both * both.clamp(min=_TINY).log()).sum(dim=1)
        misfit = (both @ self.surprisals).amin(dim=1).log()
        return torch.stack([energy, distance, entropy, misfit], dim=1)

    def _fit_classes(self, train: Tensor, labels: Tensor) -> None:
        """Takes each class's mean features, and how often it has each concept."""
        members = (labels[:, None] == labels.unique()).float()  # [N, classes]
        counts = members.sum(dim=0)[:, None]
        means = members.T @ train / counts
        self.mean: Tensor = nn.Buffer(train.mean(dim=0))
        self.whiten: Tensor = nn.Buffer(whitening(train - members @ means))
        self.means: Tensor = nn.Buffer(((means - self.mean) @ self.whiten).T.contiguous())
        p = torch.cat([self.family.encode(self.neck(rows))[0] for rows in train.split(_ROWS)])
        rates = (members.T @ p + 0.5) / (counts + 1)
        self.surprisals: Tensor = nn.Buffer(-torch.cat([rates, 1 - rates], dim=1).log().T)
