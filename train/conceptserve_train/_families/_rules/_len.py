"""LEN: Barbiero et al., "Entropy-Based Logic Explanations of Neural Networks", AAAI 2022.

A rule names the fewest top-ranked concepts whose truth table reproduces the network, in place of
those whose attention passes a fixed threshold.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from ._logic import one_against_rest


class LENOptions(FamilyOptions):
    hidden_units: int = Field(default=16, ge=1)
    #: The softmax's temperature, and the weight of its entropy: both make rules shorter.
    attention_temperature: float = Field(default=10.0, gt=0)
    entropy_weight: float = Field(default=0.01, ge=0)
    longest_rule: int = Field(default=10, ge=1, le=20)


class LEN(Family):
    """For each class, a small network that attends to few concepts."""

    Options = LENOptions
    fast_learners = ("first", "second")
    options: LENOptions

    def __init__(self, schema: Schema, width: int, options: LENOptions) -> None:
        super().__init__(schema, width, options)
        self.concept_layer = nn.Linear(width, self.n_concepts)
        self.first = nn.Linear(self.n_concepts, self.n_classes * options.hidden_units)
        self.second = nn.Linear(options.hidden_units, self.n_classes)
        self.relevant: Tensor = nn.Buffer(torch.ones(self.n_classes, self.n_concepts))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits. The head needs no context."""
        z = self.concept_layer(h)
        return z, z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Runs each class's network on `q`, and reads its rule off the relevant concepts."""
        signs = 2 * (q > 0.5).float() - 1
        return {
            "logits": -functional.softplus(-self._memberships(q)),
            "rule_literals": signs[:, None] * self.relevant,
        }

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the networks' loss on the true concepts, with the concept and entropy terms."""
        z, attention = self.concept_layer(batch.h), self._attention()
        scores = self._memberships(batch.truth_or(z.sigmoid()))
        true, false = functional.logsigmoid(scores), functional.logsigmoid(-scores)
        entropy = -(attention * (attention + 1e-9).log()).sum(dim=1).mean()
        return (
            one_against_rest(true, false, batch, objective)
            + self.options.concept_weight * objective.concept(z, batch)
            + self.options.entropy_weight * entropy
        )

    @torch.no_grad()
    def finish(self, fitted: Fitted) -> None:
        """Chooses the fewest concepts that reproduce each class's network."""
        train = fitted.train()
        truth = train.truth_or(self.concept_layer(train.h).sigmoid()).round()
        answers = self._memberships(truth).argmax(dim=1)
        rankings = self._attention().argsort(dim=1, descending=True)[:, : self.options.longest_rule]
        self.relevant = torch.zeros_like(self.relevant)
        for label, ranking in enumerate(rankings):
            is_label, lengths = answers == label, range(1, len(ranking) + 1)
            errors = torch.stack([_table_errors(truth[:, ranking[:n]], is_label) for n in lengths])
            shortest = int((errors <= errors.min() + 0.01 * is_label.sum()).int().argmax()) + 1
            self.relevant[label, ranking[:shortest]] = 1

    def _weights(self) -> Tensor:
        return self.first.weight.reshape(self.n_classes, -1, self.n_concepts)  # [L, H, K]

    def _attention(self) -> Tensor:
        return (self._weights().abs().sum(dim=1) / self.options.attention_temperature).softmax(1)

    def _memberships(self, c: Tensor) -> Tensor:
        attention = self._attention()
        attended = self._weights() * (attention / attention.amax(dim=1, keepdim=True))[:, None]
        hidden = functional.leaky_relu((2 * c - 1) @ attended.flatten(0, 1).T + self.first.bias)
        by_class = hidden.reshape(-1, *self.second.weight.shape)
        return (by_class * self.second.weight).sum(dim=2) + self.second.bias


def _table_errors(columns: Tensor, wanted: Tensor) -> Tensor:
    """The mistakes of the best truth table over these columns."""
    rows = (columns @ 2.0 ** torch.arange(columns.shape[1])).long()
    hits = rows.bincount(wanted.float())
    return torch.minimum(hits, rows.bincount() - hits).sum()
