"""Fits a few parameters on a batch of final features: calibration, and a family's later stages."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ._tasks import TaskLearning

# Of `fit_stage`.
_STEPS, _BATCH_SIZE, _CHECK_EVERY = 600, 256, 25
_PRIOR_ROWS = 5
# Keeps a concept's ranking, and so its AUC, even if a few validation rows rank it below chance.
_LEAST_SCALE = 0.05


class Batch(NamedTuple):
    """Backbone features with their truth.

    Attributes:
        h: The features [N, width].
        concepts: The true concepts [N, K], with 0 where one is unknown. A measured one is its
            level, from 0 to 1.
        known: 1 where a concept is known [N, K].
        labels: The classes' positions [N]; or numbers [N]; or [N, L] for multi-label.
    """

    h: Tensor
    concepts: Tensor
    known: Tensor
    labels: Tensor

    @classmethod
    def of(cls, h: Tensor, concepts: Tensor, labels: Tensor) -> "Batch":
        """Makes a batch from features `h`, `concepts` in which NaN is unknown, and `labels`."""
        return cls(h, concepts.nan_to_num(0), (~concepts.isnan()).float(), labels)

    def truth_or(self, predicted: Tensor) -> Tensor:
        """Returns the true concepts, with `predicted` (detached) where one is unknown."""
        return torch.where(self.known.bool(), self.concepts, predicted.detach())

    def _drawn(self, count: int) -> "Batch":
        """Draws so many rows, with replacement."""
        rows = torch.randint(len(self.labels), (count,))
        return Batch(*(part[rows] for part in self))


def fit_platt(logits: Tensor, concepts: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Fits each concept's Platt scale and bias. One seen with a single value is left as it is."""
    logits, concepts, known = logits.double(), concepts.double(), known.double()
    positives, negatives = (concepts * known).sum(0), ((1 - concepts) * known).sum(0)
    # Platt's softened targets keep the scale finite when the validation data are separable.
    targets = concepts * (positives + 1) / (positives + 2) + (1 - concepts) / (negatives + 2)
    weights = known * (positives > 0) * (negatives > 0) / known.sum(0).clamp(min=1)

    log_scale, bias = (torch.zeros_like(positives, requires_grad=True) for _ in range(2))

    def scale() -> Tensor:
        return _LEAST_SCALE + (1 - _LEAST_SCALE) * log_scale.exp()

    minimise(
        lambda: functional.binary_cross_entropy_with_logits(
            scale() * logits + bias, targets, weight=weights, reduction="sum"
        ),
        [log_scale, bias],
    )
    return scale().detach().float(), bias.detach().float()


def fit_temperature(logits: Tensor, labels: Tensor, learning: TaskLearning | None = None) -> float:
    """Finds the divisor of the logits that minimises their cross-entropy."""
    log_temperature = torch.zeros((), dtype=torch.float64, requires_grad=True)
    # As above: without a little doubt, a perfect validation score would drive it to zero.
    doubt, surprisal = 1 / (len(labels) + 2), (learning or TaskLearning()).surprisal
    minimise(
        lambda: surprisal(logits.double() / log_temperature.exp(), labels, doubt=doubt),
        [log_temperature],
    )
    return float(log_temperature.detach().exp().clamp(0.05, 20))


def fit_sharpening(logits: Tensor, mask: Tensor, labels: Tensor, learning: TaskLearning) -> Tensor:
    """Finds the w [K, 1] for which `logits * exp(mask @ w)` makes the labels the most probable."""
    logits, mask = logits.double(), mask.double()
    w = torch.zeros(mask.shape[1], 1, dtype=torch.float64, requires_grad=True)

    def loss() -> Tensor:
        # The penalty is worth a few rows: a concept that is seldom labelled stays near 0.
        penalty = _PRIOR_ROWS * w.square().sum() / len(labels)
        return learning.surprisal(logits * (mask @ w).clamp(-3, 6).exp(), labels) + penalty

    minimise(loss, [w])
    return w.detach().float()


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    """Minimises a smooth loss of a few parameters with L-BFGS."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=200, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    with torch.enable_grad():
        optimizer.step(step)


def fit_stage(
    parameters: Iterable[nn.Parameter],
    loss: Callable[[Batch], Tensor],
    train: Batch,
    val: Batch,
    *,
    learning_rate: float,
) -> None:
    """Fits a few layers on final features with Adam, keeping the values that did best on `val`."""
    parameters = list(parameters)
    optimizer = torch.optim.Adam(parameters, learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    best_loss, best = float("inf"), [parameter.detach().clone() for parameter in parameters]
    for step in range(_STEPS + 1):
        if step % _CHECK_EVERY == 0:
            with torch.no_grad():
                if (val_loss := float(loss(val))) < best_loss:
                    best_loss, best = val_loss, [p.detach().clone() for p in parameters]
        optimizer.zero_grad()
        with torch.enable_grad():
            loss(train._drawn(_BATCH_SIZE)).backward(inputs=parameters)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        for parameter, value in zip(parameters, best, strict=True):
            parameter.copy_(value)
