"""Searches for few corrections that give a chosen class."""

from collections.abc import Iterator

import numpy as np

from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import CorrectedBatch, Mode
from ._what_if import WhatIf

_BEAM_WIDTH = 3


def sets_that_give(
    target: int, what_if: WhatIf, batch: CorrectedBatch, mode: Mode, most: int
) -> Iterator[tuple[int, ...]]:
    """Sets of candidates that make `target` the label of one input, the smaller ones first.

    A beam search on the target's lead over its nearest rival. Every single candidate is tried,
    so a set of one is never missed; a larger one can be.
    """
    questions = what_if.questions
    beam: list[tuple[int, ...]] = [()]
    for _ in range(most):
        rows, candidates = np.nonzero(questions.open(batch))
        if not len(rows):
            return
        leads = _lead(what_if.exactly(batch, mode, rows, candidates), target)
        kept: dict[tuple[int, ...], int] = {}
        for pair in np.argsort(-leads, kind="stable").tolist():
            kept.setdefault(tuple(sorted((*beam[rows[pair]], int(candidates[pair])))), pair)
            if len(kept) == _BEAM_WIDTH:
                break
        yield from (chosen for chosen, pair in kept.items() if leads[pair] > 0)
        beam, pairs = list(kept), list(kept.values())
        added = candidates[pairs]
        batch = batch.take(rows[pairs]).with_values(questions.sets[added], questions.values[added])


def _lead(class_probs: Floats, target: int) -> Floats:
    logs = np.log(class_probs + np.finfo(np.float32).tiny)
    lead: Floats = logs[:, target] - np.delete(logs, target, axis=1).max(axis=1)
    return lead
