"""The batch that a family learns from, and the loss terms that all families share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._decision import ClassTask
from conceptserve_train._config import TrainConfig


class Batch(NamedTuple):
    """Backbone features with their truth. An unknown concept has `known` 0 and the value 0."""

    h: Tensor  # [N, width]
    concepts: Tensor  # [N, K]
    known: Tensor  # [N, K]
    labels: Tensor  # [N]

    @classmethod
    def of(cls, h: Tensor, concepts: Tensor, labels: Tensor) -> "Batch":
        """From concepts in which NaN means unknown."""
        return cls(h, concepts.nan_to_num(0), (~concepts.isnan()).float(), labels)

    def truth_or(self, predicted: Tensor) -> Tensor:
        """The true concepts; where one is unknown, the prediction, without its gradient."""
        return torch.where(self.known.bool(), self.concepts, predicted.detach())


class Objective(nn.Module):
    """The task loss and the concept loss, with the run's class and concept weights."""

    class_weights: Tensor
    term_weights: Tensor
    positive_weights: Tensor

    def __init__(self, config: TrainConfig, concepts: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__()
        counts = labels.bincount(minlength=classes).clamp(min=1)
        balanced = len(labels) / (classes * counts)
        self.register_buffer(
            "class_weights", balanced if config.class_weights else counts * 0 + 1.0
        )

        rarity = (concepts == 0).sum(0).clamp(min=1) / (concepts == 1).sum(0).clamp(min=1)
        ones, kind = torch.ones_like(rarity), config.concept_weights
        self.register_buffer("term_weights", rarity if kind == "paper" else ones)
        self.register_buffer("positive_weights", rarity if kind == "balanced" else ones)

    def task(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the task's loss: the cross-entropy of the label."""
        loss: Callable[..., Tensor] = getattr(functional, ClassTask.loss)
        return loss(logits, batch.labels, weight=self.class_weights)

    def concept(self, concept_logits: Tensor, batch: Batch) -> Tensor:
        """Mean binary cross-entropy of the concepts that are known."""
        total = functional.binary_cross_entropy_with_logits(
            concept_logits,
            batch.concepts,
            weight=batch.known * self.term_weights,
            pos_weight=self.positive_weights,
            reduction="sum",
        )
        return total / batch.known.sum().clamp(min=1)
