"""Fits a few layers on final features, for the families that train in stages."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from ._objective import Batch

_CHECK_EVERY = 25


def fit_stage(
    parameters: Iterable[nn.Parameter],
    loss: Callable[[Batch], Tensor],
    train: Batch,
    val: Batch,
    *,
    learning_rate: float,
    steps: int = 600,
    batch_size: int = 256,
) -> None:
    """Minimises `loss` with Adam, and keeps the values that did best on `val`."""
    parameters = list(parameters)
    optimizer = torch.optim.Adam(parameters, learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    best_loss, best = float("inf"), [parameter.detach().clone() for parameter in parameters]
    for step in range(steps + 1):
        if step % _CHECK_EVERY == 0:
            with torch.no_grad():
                if (val_loss := float(loss(val))) < best_loss:
                    best_loss, best = val_loss, [p.detach().clone() for p in parameters]
        rows = torch.randint(len(train.labels), (batch_size,))
        optimizer.zero_grad()
        with torch.enable_grad():
            loss(Batch(*(part[rows] for part in train))).backward(inputs=parameters)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        for parameter, value in zip(parameters, best, strict=True):
            parameter.copy_(value)
