"""Estimates the concepts of the rows that nobody labelled, for any family to train on."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from ._process import Clues, ConceptProcess

# With more labels than this, or on half of the rows, a network learns as well from those alone.
MOST_LABELS = 1000


def scarce_concepts(schema: Schema, concepts: Tensor) -> list[int]:
    """The yes-or-no concepts that have labels in `concepts` [N, K], but few."""
    labelled = (~concepts.isnan()).sum(dim=0)
    is_scarce = (labelled > 0) & (labelled <= MOST_LABELS) & (2 * labelled < len(concepts))
    return (is_scarce & ~torch.from_numpy(schema._is_measured())).nonzero()[:, 0].tolist()


def filled(schema: Schema, splits: Sequence[tuple[Clues, Tensor]]) -> list[Tensor]:
    """Returns each split's concepts, with a scarce one's probability in place of its NaN.

    Only the first split's labels are learned from.
    """
    (clues, truth), estimates = splits[0], [concepts.clone() for _, concepts in splits]
    scarce = scarce_concepts(schema, truth)
    for column in scarce:
        known = ~truth[:, column].isnan()
        process = ConceptProcess(clues.take(known), truth[known, column])
        for (rows, _), estimate in zip(splits, estimates, strict=True):
            gaps = estimate[:, column].isnan()
            estimate[gaps, column] = process.probabilities(rows.take(gaps))
    for group, columns in zip(schema.groups, map(list, schema.group_columns), strict=True):
        if group.exclusive and {*columns} <= {*scarce}:
            for (_, given), estimate in zip(splits, estimates, strict=True):
                estimate[:, columns] = _sharing_the_rest(given[:, columns], estimate[:, columns])
    return estimates


def _sharing_the_rest(given: Tensor, estimate: Tensor) -> Tensor:
    """Scales an exclusive group's estimates to what its stated members leave of 1."""
    rest, open_ = (1 - given.nansum(dim=1, keepdim=True)).clamp(min=0), estimate * given.isnan()
    shares = open_ / open_.sum(dim=1, keepdim=True).clamp(min=1e-12)
    return torch.where(given.isnan(), rest * shares, given)


class ConceptDraws(nn.Module):
    """Turns probabilities [N, K] into what an expert might say: 0 or 1, and one of each group.

    A head that saw only the probabilities would meet a plain yes or no for the first time when it
    is corrected.
    """

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        membership = torch.from_numpy(schema.membership())
        exclusive = membership[[group.exclusive for group in schema.groups]]
        together = (exclusive.T @ exclusive + torch.eye(len(schema.concepts))).clamp(max=1)
        self.leader = nn.Buffer(together.argmax(dim=1), persistent=False)
        self.earlier = nn.Buffer(together.triu(diagonal=1), persistent=False)
        self.is_measured = nn.Buffer(torch.from_numpy(schema._is_measured()), persistent=False)

    def forward(self, concepts: Tensor) -> Tensor:
        # A group shares one draw, and each member has its own stretch of 0 to 1.
        lot = torch.rand_like(concepts)[:, self.leader] - concepts.nan_to_num(0) @ self.earlier
        drawn = ((lot >= 0) & (lot < concepts)).float()
        return torch.where(concepts.isnan() | self.is_measured, concepts, drawn)
