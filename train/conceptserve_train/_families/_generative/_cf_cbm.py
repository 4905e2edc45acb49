"""CF-CBM: Dominici et al., "Counterfactual Concept Bottleneck Models", ICLR 2025.

With the authors' loss alone, every input gets nearly the same proposal for a class. So one term is
added, which draws a proposal to the most similar concepts that the batch has for that class.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Objective
from ._gaussians import Gaussian, two_layers

# The authors' values: the decoder's gain, and the weights of the three divergences.
_GAIN = 4
_ENCODER_KL, _PROPOSAL_KL, _PRIOR_KL = 2.0, 2.0, 1.7


class CounterfactualOptions(FamilyOptions):
    concept_weight: float = Field(default=10.0, ge=0)
    latent_size: int = Field(default=128, ge=1)
    #: The weight of a counterfactual's reaching its class.
    validity_weight: float = Field(default=0.2, ge=0)
    #: The weight of its staying near the input, in the latent space.
    distance_weight: float = Field(default=0.55, ge=0)
    #: The weight of its resembling the nearest row of its class. The paper has no such term.
    neighbour_weight: float = Field(default=5.0, ge=0)


class CounterfactualCBM(Family):
    """A CBM that decodes its concepts from a latent z, and learns where each class would move z."""

    Options = CounterfactualOptions
    fast_learners = ("label_layer",)
    options: CounterfactualOptions

    def __init__(self, schema: Schema, width: int, options: CounterfactualOptions) -> None:
        super().__init__(schema, width, options)
        size, classes = options.latent_size, self.n_classes
        case = size + self.n_concepts + classes
        self.encoder = two_layers(width, size, 2 * size)
        self.decoder = two_layers(size, size, self.n_concepts)
        self.label_layer = nn.Linear(self.n_concepts, classes)
        self.prior = two_layers(case, size, 2 * size)
        self.proposer = two_layers(case + classes, size, 2 * size)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Decodes z's mean, which is the context."""
        z = Gaussian.of(self.encoder(h)).mean
        return self._decode(z), z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Classifies the corrected probabilities."""
        return {"logits": self.label_layer(q), "bottleneck": q[..., None]}

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight

    def counterfactuals(self, context: Tensor, q: Tensor) -> Tensor:
        """Returns [N, L, K]: the concept probabilities that it proposes for each class."""
        case = self._case(context, q)[:, None].expand(-1, self.n_classes, -1)
        targets = torch.eye(self.n_classes, device=q.device).expand(case.shape[0], -1, -1)
        return self._decode(self._proposal(case, targets).mean).sigmoid()

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns a CBM's loss, and that of a counterfactual for one of the batch's classes."""
        options, posterior = self.options, Gaussian.of(self.encoder(batch.h))
        z = posterior.drawn(self.training)
        concept_logits = self._decode(z)
        p = concept_logits.sigmoid()

        # Dealt out in turn: training's rows are shuffled, and validation's targets must repeat.
        is_present = functional.one_hot(batch.labels, self.n_classes).amax(dim=0)
        present_first = is_present.argsort(descending=True, stable=True)
        targets = present_first[torch.arange(len(z), device=z.device) % is_present.sum()]
        case = self._case(z, p)
        proposal = self._proposal(case, functional.one_hot(targets, self.n_classes).float())
        moved = proposal.drawn(self.training)
        proposed = self._decode(moved)
        missed = functional.cross_entropy(self.label_layer(proposed.sigmoid()), targets)
        unlike = functional.binary_cross_entropy_with_logits(proposed, _nearest(batch, p, targets))

        prior, normal = Gaussian.of(self.prior(case)), Gaussian.around(torch.zeros_like(z))
        return (
            objective.task(self.label_layer(p), batch)
            + options.concept_weight * objective.concept(concept_logits, batch)
            + options.validity_weight * missed
            + options.distance_weight * (moved - z).abs().mean()
            + options.neighbour_weight * unlike
            + _ENCODER_KL * normal.divergence(posterior)
            + _PROPOSAL_KL * prior.divergence(proposal)
            + _PRIOR_KL * normal.divergence(prior)
        )

    def _decode(self, z: Tensor) -> Tensor:
        logits: Tensor = _GAIN * self.decoder(z)
        return logits

    def _case(self, z: Tensor, q: Tensor) -> Tensor:
        return torch.cat([z, q, self.label_layer(q).softmax(dim=1)], dim=1)

    def _proposal(self, case: Tensor, targets: Tensor) -> Gaussian:
        return Gaussian.of(self.proposer(torch.cat([case, targets], dim=-1)))


def _nearest(batch: Batch, p: Tensor, targets: Tensor) -> Tensor:
    """For each row, the true concepts closest to `p` among the batch's rows of its target class."""
    truth = batch.truth_or(p)
    distances = torch.cdist(p.detach(), truth, p=1)
    return truth[distances.where(targets[:, None] == batch.labels, torch.inf).argmin(dim=1)]
