"""Turns a model's own counterfactual into few corrections that reach a chosen label."""

from collections.abc import Iterator

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices
from conceptserve_runtime._decision import CorrectedBatch, Lead, Mode
from ._questions import Questions
from ._what_if import WhatIf


def rounded_proposal(
    what_if: WhatIf, batch: CorrectedBatch, target: int
) -> tuple[Indices, Indices]:
    """For one input, the candidates that the model proposes: those that change it, and them all.

    There is one for each open question, so whatever the person has said is left alone.
    """
    questions, wanted = what_if.questions, ["counterfactuals", "concepts"]
    outputs = what_if.engine.run_head(batch, wanted, propose=True)
    still_open = questions.open(batch)
    proposed = _likeliest(questions, outputs["counterfactuals"][:, target], still_open)
    return proposed[proposed != _likeliest(questions, outputs["concepts"], still_open)], proposed


def proposed_sets(
    lead: Lead, what_if: WhatIf, batch: CorrectedBatch, mode: Mode, most: int, target: int
) -> Iterator[tuple[list[int], list[int]]]:
    """Proposals that take one input past a goal, each with a part of at most `most` that does too.

    The changes alone come first. They can fall short, if the model doubts the concepts that stay.
    """
    questions = what_if.questions

    def leads(chosen: Indices, kept: Flags) -> Floats:
        """The lead for each row of `kept` [N, chosen]."""
        shares = kept.astype(np.float32)
        sets, values = shares @ questions.sets[chosen] > 0, shares @ questions.values[chosen]
        variants = batch.take(np.zeros(len(kept), np.int64)).with_values(sets, values)
        return lead(what_if.engine.answer(variants, mode).class_probs)

    def thinned(chosen: Indices) -> list[int]:
        while len(chosen) > 1:
            without_each = leads(chosen, ~np.eye(len(chosen), dtype=bool))
            if without_each.max() <= 0:
                break
            chosen = np.delete(chosen, without_each.argmax())
        return list(map(int, chosen))

    for whole in rounded_proposal(what_if, batch, target):
        is_reached = len(whole) and leads(whole, np.ones((1, len(whole)), bool))[0] > 0
        if is_reached and len(needed := thinned(whole)) <= most:
            yield whole.tolist(), needed


def _likeliest(questions: Questions, concept_probs: Floats, still_open: Flags) -> Indices:
    """The best candidate of each open question, in the questions' order."""
    ranked = np.argsort(-questions.chances(concept_probs, still_open)[0], kind="stable")
    ranked = ranked[still_open[0, ranked]]
    best: Indices = ranked[np.unique(questions.question[ranked], return_index=True)[1]]
    return best
