"""Chooses, on validation data, how the guard blends the corrected head with Bayes' rule.

Where the class causes the concepts, as with a bird's plumage, Bayes' rule does best. Where the
concepts cause the class, as with a sum of digits, one of them says little, and only the head can
combine it with the rest.
"""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from conceptserve_evaluate._answers import head_outputs
from conceptserve_evaluate._measures import Expert
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, Indices
from conceptserve_runtime._decision import Engine, Guard
from conceptserve_train._data import Samples

_CANDIDATES = (0.2, 0.5, 0.8, 1.0)
_CORRECTED_SHARES = (0.25, 0.5, 0.75, 1.0)
# The weight that suits flagged inputs may cost this much accuracy on the rest.
_ALLOWANCE = 0.005
# Nor may it spoil the probabilities, by counting again what the model had already seen.
_BRIER_ALLOWANCE = 0.005
# Made-up mistakes matter only when a weight fails a large part of them.
_ALLOWANCE_IF_MADE_UP = 0.3
_MOST_MADE_UP = 1000


def choose_head_weight(
    engine: Engine, encodings: Mapping[str, Floats], val: Samples, flagged_reliability: float
) -> float:
    """A weight that does about as well as the best, on real mistakes and made-up ones.

    Of those, the lowest is safest for a model that fails on flagged inputs. A model that does not
    gets the highest: Bayes' rule would count again the extreme values that it has already read.
    """
    if val.concepts.isnan().all(dim=0).any():
        return 1.0  # Only the head knows what an unlabelled concept means.
    schema, truth, labels = engine.manifest, val.concepts.numpy(), val.labels.numpy()
    before, prior = _head(engine, encodings, np.full_like(truth, np.nan))

    beliefs, guards = engine.beliefs, [Guard(w, flagged_reliability) for w in _CANDIDATES]
    # The other samples get no correction, and so the same answer from every weight.
    labelled = ~np.isnan(truth).all(axis=1)

    def scores(stated: Floats, wanted: Indices) -> np.ndarray:
        """Each candidate's accuracy, and its Brier score."""
        after, evidence = _head(engine, encodings, stated)
        said = (~np.isnan(stated)).astype(np.float32)
        surprises = beliefs.surprises(encodings["concept_probs"], said, np.nan_to_num(stated))
        surprise = surprises.sum(axis=1, keepdims=True)
        parts = (before, after, evidence, prior.clip(1e-12), encodings["shift_score"], surprise)
        answers = np.array([guard.weigh(*parts)[0] for guard in guards])
        errors = answers - (wanted[:, None] == np.arange(len(schema.classes)))
        per_sample = np.array([answers.argmax(axis=2) == wanted, np.square(errors).sum(axis=2)])
        return np.asarray(per_sample[..., labelled].mean(axis=2))

    draws = np.random.default_rng(0).random((len(val), len(schema.groups)))[:, schema.group_of]
    experts = (Expert(), Expert(fixes_only_mistakes=True))
    said = [expert.statements(schema, truth, encodings["concept_probs"], 0) for expert in experts]
    partly = (np.where(draws < share, all_, np.nan) for all_ in said for share in _CORRECTED_SHARES)
    accuracy, brier = np.mean([scores(stated, labels) for stated in partly], axis=0)
    made_up, _ = scores(*_one_group_away(schema, truth, labels))
    brier[made_up < made_up.max() - _ALLOWANCE_IF_MADE_UP] = np.inf
    accuracy[brier > brier.min() + _BRIER_ALLOWANCE] = -1
    as_good = compress(_CANDIDATES, accuracy >= accuracy.max() - _ALLOWANCE)
    return max(as_good) if flagged_reliability > 0.5 else min(as_good)


def _one_group_away(schema: Schema, truth: Floats, labels: Indices) -> tuple[Floats, Indices]:
    """For each sample, the correction of one group that makes it a sample of another class.

    A model that makes no mistake on validation data would otherwise never be seen corrected.
    A sample with no such neighbour gets no correction, and a label that nothing can match.
    """
    stated, wanted, membership = (
        np.full_like(truth, np.nan),
        np.full_like(labels, -1),
        schema.membership(),
    )
    others = np.random.default_rng(0).permutation(len(truth))[:_MOST_MADE_UP]
    for row, own in enumerate(truth):
        differs = (truth[others] != own) @ membership.T > 0  # [others, groups]
        neighbours = np.flatnonzero((differs.sum(axis=1) == 1) & (labels[others] != labels[row]))
        if len(neighbours):
            other, columns = others[neighbours[0]], membership[differs[neighbours[0]].argmax()] > 0
            stated[row, columns], wanted[row] = truth[other, columns], labels[other]
    return stated, wanted


def _head(engine: Engine, encodings: Mapping[str, Floats], stated: Floats) -> list[Floats]:
    """The class probabilities of the head, and of the evidence classifier."""
    return [
        engine.task.link(x)
        for x in head_outputs(engine, encodings, stated, ["logits", "evidence_logits"])
    ]
