"""Finds the vectors of discovery's concepts among the places of the training inputs.

From random vectors, as in the paper, two concepts often settle on one thing and a third is missed.
So they start from clusters of the places, of which those that the label needs least are pruned.
"""

import warnings
from typing import Any

import torch
from sklearn.cluster import MiniBatchKMeans
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_train._backbones import Spotter
from .._base import Batch, Objective
from ._discovery import DiscoveryOptions, decoder

_CLUSTERED_PLACES, _LEAST_CLUSTERS, _CLUSTERS_PER_CONCEPT = 20_000, 64, 4
_FIRST_STEPS, _STEPS_PER_PRUNING, _PRUNED_SHARE, _GROUP_LASSO = 200, 40, 0.25, 0.01
_STEPS, _BATCH, _BEST_EXAMPLES = 400, 128, 32


def find_concepts(
    spotter: Spotter, cells: Batch, objective: Objective, options: DiscoveryOptions
) -> None:
    """Fits `spotter` to a batch whose `h` is [N, places, channels]."""
    spotter.centre = cells.h.mean(dim=(0, 1))
    places, count = cells._replace(h=spotter.directions(cells.h)), len(spotter.vectors)
    candidates = _clusters(
        places.h.flatten(0, 1), max(_LEAST_CLUSTERS, _CLUSTERS_PER_CONCEPT * count)
    )
    scores = places._replace(h=_standard((places.h @ candidates.T).amax(dim=1)))
    spotter.vectors.data = candidates[_most_needed(scores, objective, count)]

    net = decoder(count, options.hidden_units, len(objective.class_weights))
    groups: list[dict[str, Any]] = [
        {"params": spotter.parameters(), "lr": 0.002},
        {"params": net.parameters()},
    ]
    optimizer = torch.optim.Adam(groups, 0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        batch, vectors = places._drawn(_BATCH), functional.normalize(spotter.vectors)
        highest = spotter.cosines(batch.h).amax(dim=1)
        loss = (
            objective.task(net(_standard(highest)), batch)
            - options.coherence_weight * highest.topk(_BEST_EXAMPLES, dim=0).values.mean()
            + options.diversity_weight * (vectors @ vectors.T - torch.eye(count)).mean()
        )
        _step(optimizer, loss)
        schedule.step()


def _clusters(directions: Tensor, count: int) -> Tensor:
    """Returns `count` unit vectors: the clusters' centres, and random ones if places are few."""
    drawn = directions[torch.randperm(len(directions))[:_CLUSTERED_PLACES]]
    method = MiniBatchKMeans(
        min(count, len(drawn)), n_init=1, random_state=int(torch.randint(2**31, ()))
    )
    with warnings.catch_warnings(action="ignore"):  # Fewer distinct places than clusters.
        centres = torch.tensor(method.fit(drawn.numpy()).cluster_centers_).float()
    more = torch.randn(count - len(centres), centres.shape[1])
    return functional.normalize(torch.cat([centres + 1e-6, more]))


def _most_needed(scores: Batch, objective: Objective, count: int) -> Tensor:
    """Trains on all the candidates' scores, and drops the lightest until `count` remain."""
    is_kept = torch.ones(scores.h.shape[1], dtype=torch.bool)
    net = decoder(len(is_kept), 64, len(objective.class_weights))
    first = next(module for module in net.modules() if isinstance(module, nn.Linear))
    optimizer, steps = torch.optim.AdamW(net.parameters(), 0.01, weight_decay=0.1), _FIRST_STEPS
    while (spare := int(is_kept.sum()) - count) > 0:
        for _ in range(steps):
            batch, penalty = scores._drawn(2 * _BATCH), first.weight.norm(dim=0).sum()
            _step(optimizer, objective.task(net(batch.h * is_kept), batch) + _GROUP_LASSO * penalty)
        weights = first.weight.detach().norm(dim=0).masked_fill(~is_kept, torch.inf)
        is_kept[weights.argsort()[: max(1, int(spare * _PRUNED_SHARE))]] = False
        steps = _STEPS_PER_PRUNING
    # The most needed becomes the first concept.
    weights = first.weight.detach().norm(dim=0).masked_fill(~is_kept, -1)
    return torch.topk(weights, count).indices


def _standard(scores: Tensor) -> Tensor:
    return (scores - scores.mean(dim=0)) / (scores.var(dim=0, correction=0) + 1e-10).sqrt()


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
