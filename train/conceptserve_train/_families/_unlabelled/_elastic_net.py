"""Fits a sparse linear classifier by proximal steps, which give weights that are exactly zero."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._base import Batch, Fitted

_STRENGTHS = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6)
# The L2 term weighs as much as this many rows. Every direction is taken to vary this much at least.
_PRIOR_ROWS, _LEAST_VARIANCE = 30, 0.01
# A sparser layer is easier to read, and may cost this much of the validation accuracy.
_ALLOWANCE = 0.01
_MOST_STEPS, _TOLERANCE = 600, 1e-6
_MOST_ROWS = 20_000


def ridge_matrix(scores: Batch, classes: int) -> Tensor:
    """Returns M [K, K], for the penalty `w @ M @ w / 2` on a class's weights.

    Phrases overlap, and what tells classes apart lies in small differences between their scores.
    A plain L2 term forbids the weights that read those. This one charges for a weight by how much
    its sum varies within a class.
    """
    members = functional.one_hot(scores.labels, classes).float()
    means = (members / members.sum(dim=0).clamp(min=1)).T @ scores.h
    spread = scores.h - means[scores.labels]
    within = spread.T @ spread / len(spread) + _LEAST_VARIANCE * torch.eye(spread.shape[1])
    return _PRIOR_ROWS / len(spread) * within


@torch.no_grad()
def fit_elastic_net(
    layer: nn.Linear, scores: Fitted, strength: float | None = None, l1_share: float | None = None
) -> None:
    """Fits `layer` to the scores in `h`. With no `strength`, validation chooses it.

    With an `l1_share`, the rest of the strength is a plain L2 term's, in place of `ridge_matrix`.
    """
    train, val = scores.train(), scores.val
    train = train._drawn(_MOST_ROWS) if len(train.h) > _MOST_ROWS else train
    inputs, held_out = (functional.pad(b.h, (0, 1), value=1) for b in (train, val))
    weights, fits = torch.zeros(layer.out_features, inputs.shape[1]), []
    plain, within = torch.eye(layer.in_features), ridge_matrix(train, layer.out_features)

    def loss(ridge: Tensor, candidate: Tensor) -> Tensor:
        penalty = (candidate[:, :-1] @ ridge * candidate[:, :-1]).sum() / 2
        return scores.objective.task(inputs @ candidate.T, train) + penalty

    # Each fit starts from the sparser one before it.
    path = _STRENGTHS if strength is None else [*(s for s in _STRENGTHS if s > strength), strength]
    for each in path:
        l1 = each if l1_share is None else each * l1_share
        ridge = within if l1_share is None else (each - l1) * plain
        weights = _descend(partial(loss, ridge), weights, l1)
        accuracy = ((held_out @ weights.T).argmax(dim=1) == val.labels).float().mean()
        fits.append((float(accuracy), weights))
    if strength is None:
        least = max(accuracy for accuracy, _ in fits) - _ALLOWANCE
        weights = next(weights for accuracy, weights in fits if accuracy >= least)
    layer.weight.copy_(weights[:, :-1])
    layer.bias.copy_(weights[:, -1])


def _descend(loss: Callable[[Tensor], Tensor], weights: Tensor, strength: float) -> Tensor:
    """FISTA, with backtracking and restarts. The last column is the bias, and has no penalty."""
    cost = functional.pad(torch.full((weights.shape[1] - 1,), strength), (0, 1))
    ahead, step, run = weights, 1.0, 0
    for _ in range(_MOST_STEPS):
        gradient, value = torch.func.grad_and_value(loss)(ahead)
        while True:
            moved = ahead - step * gradient
            new: Tensor = moved.sign() * (moved.abs() - step * cost).relu()
            change = new - ahead
            bound = value + (change * (gradient + change / (2 * step))).sum()
            if not loss(new) > bound + _TOLERANCE:
                break
            step /= 2
        if change.abs().max() < step * 10 * _TOLERANCE:
            return new
        run = 0 if (change * (new - weights)).sum() < 0 else run + 1
        weights, ahead, step = new, new + run / (run + 3) * (new - weights), 1.05 * step
    return weights
