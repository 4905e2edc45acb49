"""Label-free CBM: Oikarinen et al., "Label-Free Concept Bottleneck Models", ICLR 2023.

The paper drops a phrase whose five best pictures score below 0.25, which is on CLIP's scale. Here
they must beat those of some random words. The projection starts from least squares, not at random.
"""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import FamilyOptions, Fitted
from ._elastic_net import fit_elastic_net
from ._projection import ProjectingFamily, ScoredPhrases

_STEPS, _CHECK_EVERY, _BATCH = 1000, 25, 8192
_BEST_PICTURES = 5
# Of the ridge that the projection starts from, as a share of the features' mean variance.
_RIDGE = 0.1


class LabelFreeOptions(FamilyOptions):
    #: A phrase's best pictures must score above those of this share of the random words.
    least_presence: float = Field(default=0.1, ge=0, lt=1)
    #: The least cubed cosine, on validation, between a phrase's scores and its projection.
    least_similarity: float = Field(default=0.45, ge=-1, le=1)
    #: The strength of the label layer's elastic net. By default validation chooses it.
    sparsity: float | None = Field(default=None, gt=0)


class LabelFreeCBM(ProjectingFamily):
    """Teaches any backbone a vision-language model's scores of the phrases, by a linear layer."""

    Options = LabelFreeOptions
    _concepts_from = frozenset({"phrase"})
    reads_tower = False
    options: LabelFreeOptions

    def __init__(self, schema: Schema, width: int, options: LabelFreeOptions) -> None:
        super().__init__(schema, width, options)
        self._add_layers(width)

    @classmethod
    def directions(cls, phrases: ScoredPhrases, fitted: Fitted) -> Tensor:
        """Maximises the cubed cosine, and keeps each phrase's best on validation."""
        h, scores = fitted.train().h, phrases.train
        weights = _least_squares(h, scores).requires_grad_()
        optimizer = torch.optim.Adam([weights], 0.03 * float(weights.detach().std()))
        best, best_similarity = weights.detach().clone(), torch.full((len(weights),), -2.0)
        for step in range(_STEPS):
            if step % _CHECK_EVERY == 0:
                similarity = cubed_cosine(fitted.val.h @ weights.detach().T, phrases.val)
                if not (is_better := similarity > best_similarity).any():
                    break
                best[is_better] = weights.detach()[is_better]
                best_similarity = torch.maximum(similarity, best_similarity)
            rows = torch.randperm(len(h))[:_BATCH]
            optimizer.zero_grad()
            with torch.enable_grad():
                (-cubed_cosine(h[rows] @ weights.T, scores[rows]).sum()).backward()
            optimizer.step()
        return best

    @classmethod
    def leave_out(
        cls,
        phrases: ScoredPhrases,
        random: ScoredPhrases,
        projected: Tensor,
        fitted: Fitted,
        options: LabelFreeOptions,
    ) -> dict[int, str]:
        """Drops the phrases that no picture shows, and those that the backbone cannot learn."""
        is_unlearned = cubed_cosine(projected, phrases.val) < options.least_similarity
        is_absent = _presence(phrases) < _presence(random).quantile(options.least_presence)
        reasons = {
            "the backbone cannot learn their scores (least_similarity)": is_unlearned,
            "no picture shows them (least_presence)": is_absent & (options.least_presence > 0),
        }
        return {at: why for why, flags in reasons.items() for at in flags.nonzero()[:, 0].tolist()}

    def _fit_label_layer(self, phrases: ScoredPhrases, scores: Fitted) -> None:
        fit_elastic_net(self.label_layer, scores, self.options.sparsity)


def cubed_cosine(first: Tensor, second: Tensor) -> Tensor:
    """Compares two sets of scores [N, K], mostly by the pictures on which they are extreme."""
    first, second = (
        (x - x.mean(dim=0)) / (x.std(dim=0, correction=0) + 1e-9) for x in (first, second)
    )
    return functional.cosine_similarity(first**3, second**3, dim=0)


def _least_squares(h: Tensor, scores: Tensor) -> Tensor:
    h, scores = (x.double() - x.double().mean(dim=0) for x in (h, scores))
    gram = h.T @ h
    gram += (_RIDGE * gram.diagonal().mean() + 1e-9) * torch.eye(len(gram))
    weights: Tensor = torch.linalg.solve(gram, h.T @ (scores / (scores.std(dim=0) + 1e-9)))
    return weights.T.float().contiguous()


def _presence(phrases: ScoredPhrases) -> Tensor:
    return phrases.train.topk(min(_BEST_PICTURES, len(phrases.train)), dim=0).values.mean(dim=0)
