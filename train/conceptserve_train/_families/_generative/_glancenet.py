"""GlanceNet: Marconato et al., "GlanceNets: Interpretable, Leak-proof Concept-based Models", 2022.

It reconstructs what it reads: a table's own columns, as in the paper, but a picture's features and
not its pixels. Export sets the two thresholds of rejection, on validation data.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from ._gaussians import Gaussian, two_layers

# A class's radius starts from that of all classes, which counts as this many rows.
_POOLED_ROWS = 10
_TINY = 1e-6


class GlanceNetOptions(FamilyOptions):
    #: Latents beside the concepts', which only the decoder reads.
    style_size: int = Field(default=8, ge=0)
    hidden_units: int = Field(default=256, ge=1)
    #: The weight of the divergence from the class's centre (beta).
    kl_weight: float = Field(default=1.0, ge=0)
    reconstruction_weight: float = Field(default=1.0, ge=0)


class GlanceNet(Family):
    """A variational autoencoder whose first latents are the concepts, with a centre for a class."""

    Options = GlanceNetOptions
    fast_learners = ("label_layer", "centres")
    reads_columns = True
    options: GlanceNetOptions

    def __init__(self, schema: Schema, width: int, options: GlanceNetOptions) -> None:
        super().__init__(schema, width, options)
        size = self.n_concepts + options.style_size
        self.encoder = two_layers(width, options.hidden_units, 2 * size)
        self.decoder = two_layers(size, options.hidden_units, width)
        self.label_layer = nn.Linear(self.n_concepts, self.n_classes)
        self.centres = nn.Embedding(self.n_classes, size)
        nn.init.zeros_(self.centres.weight)
        self.squared_radii: Tensor = nn.Buffer(torch.ones(self.n_classes))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the means of the concepts' latents, which are also the context."""
        z = self._mean(h)[:, : self.n_concepts]
        return z, z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Classifies the corrected probabilities, centred on 0."""
        c = 2 * q - 1
        return {"logits": self.label_layer(c), "bottleneck": c[..., None]}

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight

    def strangeness(self, h: Tensor) -> Tensor:
        """Returns two logs [N, 2]: of the reconstruction error, and of the distance to a class."""
        z = self._mean(h)
        error = (self.decoder(z) - h).square().mean(dim=1)
        distance = (self._squared_distances(z) / self.squared_radii).amin(dim=1)
        return torch.stack([error, distance], dim=1).clamp(min=_TINY).log()

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns a CBM's loss, and the autoencoder's under the prior of the row's class."""
        options, posterior = self.options, Gaussian.of(self.encoder(batch.h))
        z, centres = posterior.drawn(self.training), self.centres(batch.labels)
        concepts, of_class = z[:, : self.n_concepts], centres[:, : self.n_concepts]
        # Detached, or a backbone would learn features that are easy to reconstruct.
        error = functional.mse_loss(self.decoder(z), batch.h.detach())
        concept_loss = objective.concept(concepts, batch) + objective.concept(of_class, batch)
        return (
            objective.task(self.label_layer(2 * concepts.sigmoid() - 1), batch)
            + options.concept_weight * concept_loss
            + options.reconstruction_weight * error
            + options.kl_weight * posterior.divergence(Gaussian.around(centres))
        )

    @torch.no_grad()
    def finish(self, fitted: Fitted) -> None:
        """Measures how far each class's training rows lie from its centre."""
        train = fitted.train()
        members = functional.one_hot(train.labels, self.n_classes).float()
        totals = (self._squared_distances(self._mean(train.h)) * members).sum(dim=0)
        pooled = _POOLED_ROWS * totals.sum() / len(members)
        self.squared_radii = (totals + pooled) / (members.sum(dim=0) + _POOLED_ROWS) + _TINY

    def _mean(self, h: Tensor) -> Tensor:
        return Gaussian.of(self.encoder(h)).mean

    def _squared_distances(self, z: Tensor) -> Tensor:
        centres = self.centres.weight
        return z.square().sum(dim=1, keepdim=True) - 2 * z @ centres.T + centres.square().sum(dim=1)
