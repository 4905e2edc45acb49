"""Chooses the guard's two settings on validation data: its trust when flagged, and its blend.

The blend is of the corrected head and Bayes' rule. Where the class causes the concepts, as with a
bird's plumage, Bayes' rule does best. Where the concepts cause the class, as with a sum of digits,
one of them says little, and only the head can combine it with the rest.
"""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from conceptserve_evaluate._answers import Encoded, head_outputs
from conceptserve_evaluate._measures import Expert
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, Indices
from conceptserve_runtime._decision import (
    LEAST_RELIABLE,
    MOST_RELIABLE,
    SHIFTED_ABOVE,
    UNCORRECTED,
    Engine,
    Guard,
    Labels,
    hint,
)
from conceptserve_train._data import Samples

_RELIABILITIES = np.linspace(LEAST_RELIABLE, MOST_RELIABLE, 100)
# Trust is lowered only as far as the evidence shows with this probability.
_CERTAINTY = 0.9
_HEAD_WEIGHTS = (0.2, 0.5, 0.8, 1.0)
_CORRECTED_SHARES = (0.25, 0.5, 0.75, 1.0)
# The weight that suits flagged inputs may cost this much accuracy on the rest.
_ALLOWANCE = 0.005
# Nor may it spoil the probabilities, by counting again what the model had already seen.
_BRIER_ALLOWANCE = 0.005
# Made-up mistakes matter only when a weight fails a large part of them.
_SYNTHETIC_ALLOWANCE = 0.3
_MOST_SYNTHETIC = 1000


def choose_flagged_reliability(engine: Engine, splits: Sequence[Encoded]) -> float:
    """The highest reliability that the flagged inputs' true labels leave credible.

    As in the guard, a label comes from the model with that probability, and else from its hint.
    Before any evidence, it is as likely as not that a flag changes nothing.
    """
    log_odds = np.log(np.append(np.full(len(_RELIABILITIES) - 1, 1 / (len(_RELIABILITIES) - 1)), 1))
    task = engine.task
    for split in splits:
        scores = split.encodings["shift_score"].ravel()
        flagged = np.flatnonzero(scores > SHIFTED_ABOVE)
        before = split.encodings[UNCORRECTED][flagged]
        truth, prior = task.targets(split.labels[flagged]), engine.prior(split.encodings)
        truth, before, prior = map(task.alternatives, (truth, before, prior))
        by_model, by_hint = (np.vecdot(truth, each) for each in (before, hint(before, prior)))
        for at, candidate in enumerate(_RELIABILITIES.tolist()):
            w = Guard(1, candidate).reliability(scores[flagged, None])
            log_odds[at] += np.log(w * by_model + (1 - w) * by_hint).sum()
    credible = np.exp(log_odds - log_odds.max()).cumsum()
    return round(float(_RELIABILITIES[credible.searchsorted(_CERTAINTY * credible[-1])]), 3)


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

    task, beliefs = engine.task, engine.beliefs
    guards = [task.evidence_model(w, flagged_reliability) for w in _HEAD_WEIGHTS]
    # The other samples get no correction, and so the same answer from every weight.
    labelled = ~np.isnan(truth).all(axis=1)

    def scores(stated: Floats, wanted: Labels) -> np.ndarray:
        """Each candidate's accuracy, and its Brier score."""
        after, evidence = _head(engine, encodings, stated)
        said = (~np.isnan(stated)).astype(np.float32)
        surprises = beliefs.surprises(encodings["concept_probs"], said, np.nan_to_num(stated))
        surprise = surprises.sum(axis=1, keepdims=True)
        parts = (before, after, evidence, prior.clip(1e-12), encodings["shift_score"], surprise)
        answers = np.array([guard.weigh(*parts)[0] for guard in guards])
        marks = [task.marks(wanted, task.labels(answer)) for answer in answers]
        per_sample = np.array([marks, np.square(answers - task.targets(wanted)).sum(axis=2)])
        return np.asarray(per_sample[..., labelled].mean(axis=2))

    draws = np.random.default_rng(0).random((len(val), len(schema.groups)))[:, schema.group_of]
    experts = (Expert(), Expert(fixes_only_mistakes=True))
    said = [expert.statements(schema, truth, encodings["concept_probs"], 0) for expert in experts]
    partly = (np.where(draws < share, all_, np.nan) for all_ in said for share in _CORRECTED_SHARES)
    accuracy, brier = np.mean([scores(stated, labels) for stated in partly], axis=0)
    if task.has_one_class:
        synthetic, _ = scores(*_one_group_away(schema, truth, labels))
        brier[synthetic < synthetic.max() - _SYNTHETIC_ALLOWANCE] = np.inf
    accuracy[brier > brier.min() + _BRIER_ALLOWANCE] = -np.inf
    as_good = compress(_HEAD_WEIGHTS, accuracy >= accuracy.max() - _ALLOWANCE)
    return max(as_good) if flagged_reliability > 0.5 else min(as_good)


def _one_group_away(schema: Schema, truth: Floats, labels: Indices) -> tuple[Floats, Indices]:
    """For each sample, the correction of one group that makes it a sample of another class.

    A model that makes no mistake on validation data would otherwise never be seen corrected.
    A sample with no such neighbour gets no correction, and a label that nothing can match.
    """
    stated, wanted = np.full_like(truth, np.nan), np.full_like(labels, -1)
    membership = schema.membership()
    others = np.random.default_rng(0).permutation(len(truth))[:_MOST_SYNTHETIC]
    for row, own in enumerate(truth):
        differs = (truth[others] != own) @ membership.T > 0  # [others, groups]
        neighbours = np.flatnonzero((differs.sum(axis=1) == 1) & (labels[others] != labels[row]))
        if len(neighbours):
            other, columns = others[neighbours[0]], membership[differs[neighbours[0]].argmax()] > 0
            stated[row, columns], wanted[row] = truth[other, columns], labels[other]
    return stated, wanted


def _head(engine: Engine, encodings: Mapping[str, Floats], stated: Floats) -> list[Floats]:
    """The class probabilities of the head, and of the evidence classifier."""
    logits = head_outputs(engine, encodings, stated, ["logits", "evidence_logits"])
    return list(map(engine.task.link, logits))
