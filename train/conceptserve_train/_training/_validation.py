"""A finished model's figures on validation data."""

import math

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from conceptserve_train._families import Batch, Family

# The curve is measured at this many shares of corrected groups, in this many random orders.
_SHARES = 8
_ORDERS = 3


@torch.no_grad()
def validation_figures(family: Family, val: Batch) -> dict[str, float | None]:
    """Rates in [0, 1]. `curve_auc` is an estimate, good for choosing between settings."""
    p, context = family.encode(val.h)
    aucs = []
    for truth, known, scores in zip(val.concepts.T > 0.5, val.known.T.bool(), p.T, strict=True):
        if truth[known].any() and not truth[known].all():
            aucs.append(roc_auc_score(truth[known], scores[known]))

    def accuracy(mask: Tensor) -> float:
        answers = family.head(p, context, mask, val.concepts)["logits"].argmax(dim=1)
        return float((answers == val.labels).double().mean())

    groups, random = len(family.membership), torch.Generator().manual_seed(0)
    orders = torch.rand(_ORDERS, len(p), groups, generator=random).argsort(dim=2)
    steps = torch.linspace(0, groups, _SHARES).round().unique()
    masks = ((orders < step).float() @ family.membership * val.known for step in steps)
    curve = torch.tensor([sum(map(accuracy, mask)) / _ORDERS for mask in masks], dtype=torch.double)
    return {
        "task_accuracy": float(curve[0]),
        "task_accuracy_all_corrected": float(curve[-1]),
        "curve_auc": float(torch.trapezoid(curve, steps.double() / groups)),
        "concept_auc": math.fsum(aucs) / len(aucs) if aucs else None,
    }
