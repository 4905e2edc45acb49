"""Checks the concepts that were learned with no labels, against any labels that there are."""

import logging
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptserve_evaluate._measures import WEAK_AUC, concept_aucs
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import quoted
from conceptserve_train._runs import Network

_log = logging.getLogger(__name__)
# Of both kinds, with the concept and without it.
_LEAST_LABELS = 5


@torch.no_grad()
def check_concepts(
    network: Network, manifest: Manifest, h: Tensor, truth: Tensor, all_truth: Tensor
) -> dict[str, Any]:
    """Returns the manifest's fields, from features `h` with their `truth`, and warns of them."""
    is_blank, checks = all_truth.isnan().all(dim=0).tolist(), {}
    blank = [c for c in compress(manifest.concepts, is_blank) if c not in manifest._unsupervised]
    if manifest._unsupervised:
        probs = torch.cat([network.family.encode(network.neck(rows))[0] for rows in h.split(256)])
        labels = torch.minimum((truth > 0.5).sum(dim=0), (truth <= 0.5).sum(dim=0))
        enough = np.where(labels.numpy() >= _LEAST_LABELS, truth.numpy(), np.float32("nan"))
        for name, auc in zip(manifest.concepts, concept_aucs(enough, probs.numpy()), strict=True):
            if name in manifest._unsupervised and not np.isnan(auc):
                checks[name] = round(auc, 3)
    fields = {"concept_checks": checks, "never_labelled": tuple(blank)}
    if unchecked := manifest.model_copy(update=fields).unchecked_concepts:
        _log.warning(
            "WARNING for %r: no labels check %d of its %d concepts, so they are marked as "
            "unchecked. If they do not mean what their names say, a true correction makes the "
            "answer worse: %s.",
            *(manifest.name, len(unchecked), len(manifest.concepts), quoted(list(unchecked), 200)),
        )
    if weak := [name for name, auc in checks.items() if auc < WEAK_AUC]:
        _log.warning(
            "WARNING for %r: %d concept(s) have an AUC below %g against their labels: %s.",
            *(manifest.name, len(weak), WEAK_AUC, quoted(weak, 200)),
        )
    return fields
