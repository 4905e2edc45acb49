"""Autoregressive CBM: Havasi et al., "Addressing Leakage in Concept Bottleneck Models", 2022.

Groups, not single concepts, follow one another; they share one hidden layer; and the samples'
noise is fixed, so that an answer repeats.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Objective, RevisedOptions

# Each step adds nodes to both graphs, so beyond this many, neighbouring groups share one.
_MOST_STEPS = 14


class AutoregressiveOptions(RevisedOptions):
    hidden_units: int = Field(default=64, ge=1)
    #: Sampled sets of concepts behind each answer.
    samples: int = Field(default=48, ge=1)


class Autoregressive(Family):
    """Predicts each group from the input and the groups before it; the label reads only those."""

    Options = AutoregressiveOptions
    fast_learners = ("label_layer", "read", "write")
    options: AutoregressiveOptions

    def __init__(self, schema: Schema, width: int, options: AutoregressiveOptions) -> None:
        super().__init__(schema, width, options)
        concepts, hidden = self.n_concepts, options.hidden_units
        self.input_layer = nn.Linear(width, concepts + hidden)
        self.read = nn.Linear(concepts, hidden, bias=False)
        self.write = nn.Linear(hidden, concepts, bias=False)
        self.label_layer = nn.Linear(concepts, self.n_classes)
        # Every quantile once for each concept, in an order of its own.
        quantiles = (torch.rand(options.samples, concepts).argsort(dim=0) + 0.5) / options.samples
        self.noise = nn.Buffer(quantiles.logit())
        count = min(len(schema.groups), _MOST_STEPS)
        step_of = torch.tensor(schema.group_of) * count // len(schema.groups)
        self.steps = nn.Buffer(torch.eye(count)[:, step_of], persistent=False)  # [T, K]

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of the marginals. The input layer's output is the context."""
        context = self.input_layer(h)
        nothing = torch.zeros_like(context[:, : self.n_concepts])
        return self._marginals(context, nothing, nothing).logit(1e-6), context

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Conditions the other concepts on the corrections, and classifies them."""
        c = torch.where(mask > 0.5, q, self._marginals(context, mask, q))
        return {"logits": self.label_layer(c), "concepts": c, "bottleneck": c[..., None].clone()}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the joint loss, with each group predicted from the true ones before it."""
        direct, hidden = self._split(self.input_layer(batch.h))
        earlier = self.steps.cumsum(dim=0) - self.steps  # [T, K]
        seen = (batch.known * (2 * batch.concepts - 1))[:, None] * earlier  # [N, T, K]
        z = direct + (self.write((hidden[:, None] + self.read(seen)).relu()) * self.steps).sum(1)
        truth = batch.truth_or(z.sigmoid())
        concept_loss = self.options.concept_weight * objective.concept(z, batch)
        return objective.task(self.label_layer(truth), batch) + concept_loss

    def _marginals(self, context: Tensor, mask: Tensor, q: Tensor) -> Tensor:
        """Importance sampling: a sample takes the corrections, and weighs as it foresaw them."""
        direct, hidden = (part[:, None] for part in self._split(context))
        corrected, said = mask[:, None] > 0.5, (2 * q - 1)[:, None]
        z = direct
        for step in self.steps:
            z = z + step * self.write(hidden.relu())
            # Relaxed: step after step, hard samples would turn rounding into another answer.
            signs = torch.where(corrected, said, ((z - self.noise) / 2).tanh())  # [N, S, K]
            hidden = hidden + self.read(step * signs)
        log_likelihood = q[:, None] * z - z.relu() - (1 + (-z.abs()).exp()).log()
        weights = (mask[:, None] * log_likelihood).sum(dim=2, keepdim=True).softmax(dim=1)
        # The exact mean under equal weights, plus what the weights change in the samples.
        reweighted = ((weights - 1 / len(self.noise)) * signs).sum(dim=1) / 2
        return (z.sigmoid().mean(dim=1) + reweighted).clamp(0, 1)

    def _split(self, context: Tensor) -> tuple[Tensor, Tensor]:
        return context[:, : self.n_concepts], context[:, self.n_concepts :]
