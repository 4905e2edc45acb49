"""Chooses the rows whose labels would tell the most about the concepts of all the others."""

import torch
from torch import Tensor

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import track
from ._filling import MOST_LABELS
from ._process import Clues, ConceptProcess, moderated

# Each concept holds a covariance of the candidates, so these bound the memory: 250 MB.
_CANDIDATES, _MOST_CONCEPTS = 1400, 32
# From a fresh draw of candidates after so many, so that they stay a small share of it.
_ROUND = 200


def rows_to_label(
    schema: Schema, clues: Clues, concepts: Tensor, is_open: Tensor, count: int, seed: int
) -> list[int]:
    """Picks up to `count` of the rows that are `is_open` [N], the most useful first.

    Each pick most lowers the uncertainty of the concepts' probabilities, summed over a sample of
    the rows and given the picks before it. So it is typical of many rows, and unlike the others.
    """
    random, is_open = torch.Generator().manual_seed(seed), is_open.clone()
    processes, chosen = _processes(schema, clues, concepts, random), list[int]()
    while len(chosen) < count and is_open.any():
        rows = _some(is_open, _CANDIDATES, random)
        wanted = min(count - len(chosen), _ROUND, len(rows))
        picks = rows[_greedy(processes, clues.take(rows), wanted)]
        is_open[picks] = False
        chosen += picks.tolist()
    return chosen


def _processes(
    schema: Schema, clues: Clues, concepts: Tensor, random: torch.Generator
) -> list[ConceptProcess]:
    """The posteriors of some concepts that have labels; or the prior, if none has."""
    known = ~concepts.isnan() & ~torch.from_numpy(schema._is_measured())
    columns = _some(known.any(dim=0), _MOST_CONCEPTS, random).tolist() or [0]
    labelled = [_some(known[:, column], MOST_LABELS, random) for column in columns]
    return [
        ConceptProcess(clues.take(rows), concepts[rows, column])
        for column, rows in zip(columns, labelled, strict=True)
    ]


def _some(flags: Tensor, most: int, random: torch.Generator) -> Tensor:
    positions = flags.nonzero()[:, 0]
    return positions[torch.randperm(len(positions), generator=random)[:most]]


def _greedy(processes: list[ConceptProcess], rows: Clues, count: int) -> list[int]:
    parts = rows.kernel_parts(rows)
    covariance, slopes = torch.empty(len(processes), len(rows), len(rows)), []
    for at, process in enumerate(processes):
        mean, covariance[at] = process.logits(rows, parts)
        p = moderated(mean, covariance[at].diagonal())
        slopes.append((p * (1 - p)).clamp(min=1e-4))
    # How far a probability moves with its logit, which is also how much its label tells of it.
    slope, picks = torch.stack(slopes), list[int]()
    for _ in track(range(count), "Choosing rows", count):
        spread = covariance.diagonal(dim1=1, dim2=2) + 1 / slope
        reach = torch.stack(
            [w @ each.square() for w, each in zip(slope**2, covariance, strict=True)]
        )
        gains = (reach / spread).sum(dim=0)
        gains[picks] = -1
        picks.append(best := int(gains.argmax()))
        moved = covariance[:, best] / spread[:, best, None].sqrt()
        covariance.baddbmm_(moved[:, :, None], moved[:, None, :], alpha=-1)
    return picks
