"""Measures a trained family on a batch of final features."""

import math
from collections.abc import Iterable

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from conceptserve_train._families import Batch, Family

# The curve is measured at this many shares of corrected groups, in this many random orders.
_SHARES = 8
_ORDERS = 3


@torch.no_grad()
def validation_figures(family: Family, val: Batch) -> dict[str, float | None]:
    """Measures a finished model. `curve_auc` is an estimate, good for choosing settings."""
    p, context = family.encode(val.h)

    def accuracy(mask: Tensor) -> float:
        return family._mark(family.head(p, context, mask, val.concepts)["logits"], val.labels)

    groups, random = len(family.membership), torch.Generator().manual_seed(0)
    orders = torch.rand(_ORDERS, len(p), groups, generator=random).argsort(dim=2)
    steps = torch.linspace(0, groups, _SHARES).round().unique()
    masks = ((orders < step).float() @ family.membership * val.known for step in steps)
    curve = torch.tensor([sum(map(accuracy, mask)) / _ORDERS for mask in masks], dtype=torch.double)
    return {
        "task_accuracy": float(curve[0]),
        "task_accuracy_all_corrected": float(curve[-1]),
        "curve_auc": float(torch.trapezoid(curve, steps.double() / groups)),
        "concept_auc": mean_of(concept_aucs(family, val)),
    }


@torch.no_grad()
def concept_aucs(family: Family, batch: Batch) -> list[float | None]:
    """Each concept's ROC AUC; None if it is measured, or its labels do not vary."""
    p, is_binary = family.encode(batch.h)[0], batch.known.bool() & ~family._is_measured
    return [
        float(roc_auc_score(truth[known], scores[known]))
        if truth[known].any() and not truth[known].all()
        else None
        for truth, known, scores in zip(batch.concepts.T > 0.5, is_binary.T, p.T, strict=True)
    ]


@torch.no_grad()
def uncorrected_accuracy(family: Family, batch: Batch) -> float:
    """The task's headline metric, with nothing corrected."""
    return family._mark(family.uncorrected_logits(batch.h), batch.labels)


def mean_of(figures: Iterable[float | None]) -> float | None:
    """The mean of those that are defined; None if none is."""
    defined = [figure for figure in figures if figure is not None]
    return math.fsum(defined) / len(defined) if defined else None
