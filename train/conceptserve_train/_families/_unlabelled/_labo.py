"""LaBo: Yang et al., "Language in a Bottle", CVPR 2023.

The scores are standardised, since SigLIP's cosines are small and can be negative. The authors'
factor of 100 on the logits is therefore learned.
"""

import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, FamilyOptions, Fitted
from .._fitting import fit_stage
from ._projection import ProjectingFamily, ScoredPhrases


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
        affinities = nn.Parameter(phrases.owners.T.clone())
        log_factor = nn.Parameter(torch.tensor(math.log(FACTOR * self.n_concepts)))

        def weights() -> Tensor:
            return log_factor.exp() * affinities.softmax(dim=1)

        def loss(batch: Batch) -> Tensor:
            return scores.objective.task(batch.h @ weights().T, batch)

        fit_stage([affinities, log_factor], loss, scores.train(), scores.val, learning_rate=LR)
        # What all classes share changes no probability, and would swamp every contribution.
        self.label_layer.weight.copy_(weights() - weights().mean(dim=0))
        self.label_layer.bias.zero_()


FACTOR = 1
LR = 0.05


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
