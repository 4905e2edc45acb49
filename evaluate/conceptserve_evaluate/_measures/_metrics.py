"""Scores predictions against the truth. Every rate is in [0, 1]."""

import math

import numpy as np

from conceptserve_runtime._common import Floats


def concept_auc(true_concepts: Floats, concept_probs: Floats) -> float:
    """The mean ROC AUC of the concepts that have one; NaN if none has."""
    aucs = [auc for auc in concept_aucs(true_concepts, concept_probs) if not math.isnan(auc)]
    return sum(aucs) / len(aucs) if aucs else math.nan


def concept_aucs(true_concepts: Floats, concept_probs: Floats) -> list[float]:
    """Each concept's ROC AUC over its known cells; NaN where those are all alike."""
    # Imported here because it takes a second, which every command would otherwise wait for.
    from sklearn.metrics import roc_auc_score

    aucs = []
    for truth, probs in zip(true_concepts.T, concept_probs.T, strict=True):
        known = ~np.isnan(truth)
        present = truth[known] > 0.5
        varies = present.any() and not present.all()
        aucs.append(float(roc_auc_score(present, probs[known])) if varies else math.nan)
    return aucs
