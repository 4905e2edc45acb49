"""Searches for few corrections that reach a chosen label."""

from collections.abc import Iterator

import numpy as np

from conceptserve_runtime._decision import CorrectedBatch, Lead, Mode
from ._what_if import WhatIf

_BEAM_WIDTH = 3


def sets_that_give(
    lead: Lead, what_if: WhatIf, batch: CorrectedBatch, mode: Mode, most: int
) -> Iterator[tuple[int, ...]]:
    """Sets of candidates that take one input past a goal, the smaller ones first.

    A beam search on `lead`. Every single candidate is tried, so a set of one is never missed; a
    larger one can be.
    """
    questions = what_if.questions
    beam: list[tuple[int, ...]] = [()]
    for _ in range(most):
        rows, candidates = np.nonzero(questions.open(batch))
        if not len(rows):
            return
        leads = lead(what_if.exactly(batch, mode, rows, candidates))
        kept: dict[tuple[int, ...], int] = {}
        for pair in np.argsort(-leads, kind="stable").tolist():
            kept.setdefault(tuple(sorted((*beam[rows[pair]], int(candidates[pair])))), pair)
            if len(kept) == _BEAM_WIDTH:
                break
        yield from (chosen for chosen, pair in kept.items() if leads[pair] > 0)
        beam, pairs = list(kept), list(kept.values())
        added = candidates[pairs]
        batch = batch.take(rows[pairs]).with_values(questions.sets[added], questions.values[added])
