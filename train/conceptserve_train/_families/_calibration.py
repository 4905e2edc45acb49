"""Fits Platt scaling for the concepts, and a temperature for the label, on validation data."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional


def fit_platt(logits: Tensor, concepts: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Each concept's scale and bias. One seen with a single value is left as it is."""
    logits, concepts, known = logits.double(), concepts.double(), known.double()
    positives, negatives = (concepts * known).sum(0), ((1 - concepts) * known).sum(0)
    # Platt's softened targets keep the scale finite when the validation data are separable.
    targets = concepts * (positives + 1) / (positives + 2) + (1 - concepts) / (negatives + 2)
    weights = known * (positives > 0) * (negatives > 0) / known.sum(0).clamp(min=1)

    # A positive scale keeps each concept's ranking, and so its AUC.
    log_scale, bias = (torch.zeros_like(positives, requires_grad=True) for _ in range(2))
    minimise(
        lambda: functional.binary_cross_entropy_with_logits(
            log_scale.exp() * logits + bias, targets, weight=weights, reduction="sum"
        ),
        [log_scale, bias],
    )
    return log_scale.detach().exp().float(), bias.detach().float()


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits that minimises their cross-entropy."""
    log_temperature = torch.zeros((), dtype=torch.float64, requires_grad=True)
    # As above: without a little doubt, a perfect validation score would drive it to zero.
    doubt = 1 / (len(labels) + 2)
    minimise(
        lambda: functional.cross_entropy(
            logits.double() / log_temperature.exp(), labels, label_smoothing=doubt
        ),
        [log_temperature],
    )
    return float(log_temperature.detach().exp().clamp(0.05, 20))


def minimise(loss: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    """L-BFGS, for a smooth loss of a few parameters."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=200, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    with torch.enable_grad():
        optimizer.step(step)
