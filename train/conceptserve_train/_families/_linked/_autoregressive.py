"""Autoregressive CBM: Havasi et al., "Addressing Leakage in Concept Bottleneck Models", 2022.

Beyond a few dozen concepts, several share a step. The samples' noise is fixed.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Objective, RevisedOptions
from ._sampling import mean_answer, quantiles, straight_through, thresholded

# Each step adds nodes to both graphs.
_MOST_STEPS = 24
# A sample has its full weight if every logit is this far from flipping its bit.
_CLEAR, _NEVER = 0.2, 1e9


class AutoregressiveOptions(RevisedOptions):
    #: Of each concept's own network, and of the label's.
    hidden_units: int = Field(default=16, ge=1)
    label_units: int = Field(default=200, ge=1)
    #: Sampled sets of concepts behind each answer.
    samples: int = Field(default=100, ge=1)
    #: Unlabelled bits that carry what the concepts leave out: a side channel.
    latent_concepts: int = Field(default=0, ge=0, le=256)


class Autoregressive(Family):
    """Predicts each concept from the input and those before it. The label learns on true ones."""

    Options = AutoregressiveOptions
    fast_learners = ("read",)
    _averages_samples = True
    options: AutoregressiveOptions

    def __init__(self, schema: Schema, width: int, options: AutoregressiveOptions) -> None:
        super().__init__(schema, width, options)
        concepts, hidden, latent = self.n_concepts, options.hidden_units, options.latent_concepts
        self.input_layer = nn.Linear(width, concepts * hidden + latent)
        self.read = nn.Linear(concepts, concepts * hidden, bias=False)
        self.write = nn.Linear(hidden, concepts)
        self.label_network = nn.Sequential(
            nn.Linear(concepts + latent, options.label_units),
            nn.ReLU(),
            nn.Linear(options.label_units, self.n_classes),
        )
        self.noise = nn.Buffer(quantiles(options.samples, concepts + latent).logit())
        # In turn, so that the members of a group, which depend on each other most, never share one.
        step_of = torch.arange(concepts) % _MOST_STEPS
        self._sizes: list[int] = step_of.bincount().tolist()
        self.is_earlier = nn.Buffer((step_of < step_of[:, None]).float(), persistent=False)
        self.order = nn.Buffer(step_of.argsort(stable=True), persistent=False)
        self.places = nn.Buffer(self.order.argsort(), persistent=False)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits of the marginals. The input layer's output is the context."""
        context = self.input_layer(h)
        nothing = torch.zeros_like(context[:, : self.n_concepts])
        z, _, own = self._sample(context, nothing, nothing, self.noise[:, : self.n_concepts])
        return (own.softmax(dim=1) * z.sigmoid()).sum(dim=1).logit(1e-6), context

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Importance sampling: a sample takes the corrections, and weighs as it foresaw them."""
        z, bits, own = self._sample(context, mask, q, self.noise[:, : self.n_concepts])
        log_likelihood = mask[:, None] * (q[:, None] * z - functional.softplus(z))
        before, weights = own.softmax(dim=1), (own + log_likelihood.sum(2, keepdim=True)).softmax(1)
        # The mean probability, plus what the corrections' weights change in the samples.
        moved = (before * z.sigmoid() + (weights - before) * bits).sum(dim=1)
        c = torch.where(mask > 0.5, q, moved.clamp(0, 1))
        outputs = {"concepts": c, "bottleneck": c[..., None].clone()}
        if self.options.latent_concepts:
            latent = self._split(context)[1]
            drawn = thresholded(latent[:, None], self.noise[:, self.n_concepts :])
            bits, outputs["side_channel"] = torch.cat([bits, drawn], dim=2), latent.sigmoid()
        return {"logits": mean_answer(self.label_network(2 * bits - 1), weights), **outputs}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the joint loss, with each concept predicted from the true ones before it."""
        hidden, latent = self._split(context := self.input_layer(batch.h))
        # A concept with no label is sampled for those that follow it.
        seen = 2 * batch.concepts - 1
        if not batch.known.all():
            noise = torch.rand_like(seen[:, None]).logit(1e-6)
            with torch.no_grad():
                seen = 2 * self._sample(context, batch.known, batch.concepts, noise)[1][:, 0] - 1
        hidden = hidden + torch.einsum("nj,khj->nkh", seen, self._reading())
        z = (functional.leaky_relu(hidden) * self.write.weight).sum(dim=2) + self.write.bias
        logits = self.label_network(torch.cat([seen, 2 * straight_through(latent) - 1], dim=1))
        concept_loss = self.options.concept_weight * objective.concept(z, batch)
        return objective.task(logits, batch) + concept_loss

    def _sample(
        self, context: Tensor, mask: Tensor, q: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each sample's logits and bits [N, S, K], and its own log weight [N, S, 1]."""
        said = torch.where(q.logit(1e-7)[:, None] > noise, -_NEVER, _NEVER)
        cuts = torch.where(mask[:, None] > 0.5, said, noise) - self.write.bias
        steps = zip(
            self._split(context)[0][:, None, self.order].split(self._sizes, dim=2),
            self._reading()[self.order][..., self.order].split(self._sizes),
            self.write.weight[self.order].split(self._sizes),
            cuts[..., self.order].split(self._sizes, dim=2),
            strict=True,
        )
        signs, scores = list[Tensor](), list[Tensor]()
        for hidden, reading, writing, cut in steps:
            seen = torch.cat(signs, dim=2) if signs else 0 * cut[..., :1]
            inside = hidden.flatten(2) + seen @ reading[..., : seen.shape[2]].flatten(0, 1).T
            scores.append(functional.leaky_relu(inside) @ torch.block_diag(*writing).T)
            signs = [*([seen] if signs else []), torch.where(scores[-1] > cut, 1.0, -1.0)]
        z = torch.cat(scores, dim=2)[..., self.places]
        # Rounding can flip a bit, and then all that follow it. Such a sample counts for nothing.
        clearance = ((z - cuts).abs() / _CLEAR).clamp(1e-9, 1.0)
        return z + self.write.bias, (z > cuts).float(), 2 * clearance.log().sum(2, keepdim=True)

    def _reading(self) -> Tensor:
        """[K, H, K]: the weights of each concept's network on the concepts before it."""
        return self.read.weight.reshape(*self.write.weight.shape, -1) * self.is_earlier[:, None]

    def _split(self, context: Tensor) -> tuple[Tensor, Tensor]:
        end = self.write.weight.numel()
        return context[:, :end].reshape(-1, *self.write.weight.shape), context[:, end:]
