"""LaBo: Yang et al., "Language in a Bottle", CVPR 2023.

The scores are standardised, since SigLIP's cosines are small and can be negative. The authors'
factor of 100 on the logits is set anew for that, and a penalty holds the weights near their start.
"""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import FamilyOptions, Fitted
from .._fitting import minimise
from ._elastic_net import ridge_matrix
from ._projection import ProjectingFamily, ScoredPhrases

# In logits for a standard deviation: each phrase's weight under an even softmax, and what a class's
# own phrases start with on top of that.
_USUAL_WEIGHT, _OWN_WEIGHT = 10, 2


class LaBoOptions(FamilyOptions):
    #: How many of the phrases under a class's heading are kept.
    phrases_per_class: int = Field(default=10, ge=1)
    #: There, the weight of covering the class's other phrases, against telling classes apart.
    coverage_weight: float = Field(default=1.0, ge=0)


class LaBo(ProjectingFamily):
    """Each class is a weighted mean of the phrases' scores, which starts from its own phrases."""

    Options = LaBoOptions
    _concepts_from = frozenset({"phrase"})

    def __init__(self, schema: Schema, width: int, options: LaBoOptions) -> None:
        super().__init__(schema, width, options)
        self._add_layers(width)

    @classmethod
    def leave_out(
        cls,
        phrases: ScoredPhrases,
        random: ScoredPhrases,
        projected: Tensor,
        fitted: Fitted,
        options: LaBoOptions,
    ) -> dict[int, str]:
        """Keeps the best of each class's own phrases, and all that belong to no class."""
        telling = _discriminability(phrases.train, fitted.train().labels, phrases.owners.shape[1])
        is_kept = phrases.owners.sum(dim=1) == 0
        for is_own in phrases.owners.T > 0:
            own = is_own.nonzero()[:, 0]
            is_kept[own[_best(phrases.vectors[own], telling[own], options)]] = True
        why = "their class has better ones (phrases_per_class)"
        return dict.fromkeys((~is_kept).nonzero()[:, 0].tolist(), why)

    def _fit_label_layer(self, phrases: ScoredPhrases, scores: Fitted) -> None:
        train, owners = scores.train(), phrases.owners.T
        ridge = ridge_matrix(train, self.n_classes).double()
        # Steps in these directions all cost alike, so L-BFGS needs few of them.
        variances, axes = torch.linalg.eigh(ridge)
        ridge, directions = ridge.float(), (axes / variances.sqrt()).T.float()
        own = _OWN_WEIGHT * owners / owners.sum(dim=1, keepdim=True).clamp(min=1).sqrt()
        steps = torch.zeros(own.shape, requires_grad=True)
        bias = torch.zeros(self.n_classes, requires_grad=True)

        def weights() -> Tensor:
            # The last share is of no phrase, so that a class can have less of all of them.
            affinities = functional.pad(own + steps @ directions, (0, 1)) / _USUAL_WEIGHT
            shares = affinities.softmax(dim=1)[:, :-1]
            # What all classes have changes no probability, and would swamp every contribution.
            return _USUAL_WEIGHT * (self.n_concepts + 1) * (shares - shares.mean(dim=0))

        start = weights().detach()

        def loss() -> Tensor:
            moved = (now := weights()) - start
            penalty = (moved @ ridge * moved).sum() / 2
            return scores.objective.task(train.h @ now.T + bias, train) + penalty

        minimise(loss, [steps, bias])
        self.label_layer.weight.copy_(weights())
        self.label_layer.bias.copy_(bias)


def _discriminability(scores: Tensor, labels: Tensor, classes: int) -> Tensor:
    """How unevenly each phrase's mean score spreads over the classes, from 0 to 1."""
    members = functional.one_hot(labels, classes).float()
    standard = (scores - scores.mean(dim=0)) / (scores.std(dim=0) + 1e-9)
    shares = ((members / members.sum(dim=0).clamp(min=1)).T @ standard).softmax(dim=0)
    gain = math.log(classes) + (shares * shares.log()).sum(dim=0)
    return gain / gain.max().clamp(min=1e-9)


def _best(vectors: Tensor, telling: Tensor, options: LaBoOptions) -> list[int]:
    """Greedily maximises the picks' discriminability, plus how near each candidate is to a pick."""
    likeness, picks = vectors @ vectors.T, list[int]()
    covered = likeness.amin(dim=0) if len(vectors) else telling
    for _ in range(min(options.phrases_per_class, len(vectors))):
        gains = telling + options.coverage_weight * (likeness - covered).relu().sum(dim=1)
        gains[picks] = -math.inf
        picks.append(int(gains.argmax()))
        covered = torch.maximum(covered, likeness[picks[-1]])
    return picks
