"""ECBM: Xu et al., "Energy-Based Concept Bottleneck Models", ICLR 2024.

Each energy is `w . relu(u + u * v)`, of a projection u and an embedding v. Inference takes a fixed
number of steps from the input's own best guess, and the class is then normalised exactly.
"""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, Objective, RevisedOptions

# Training flips this share of the concepts, in this share of the samples.
_FLIPPED = 0.2
# Of the input-class loss, against the concept-class one.
_CLASS_WEIGHT = 3.0
# The descent smooths the ReLU's kink, which would magnify rounding.
_GATE_STEEPNESS = 5.0


class ECBMOptions(RevisedOptions):
    hidden_units: int = Field(default=512, ge=1)
    #: In inference, the weights of the input-concept and concept-class energies, against the
    #: input-class one. After a correction only the concept-class energy counts.
    concept_energy: float = Field(default=1.0, ge=0)
    global_energy: float = Field(default=0.01, ge=0)
    #: The steps of the descent, and how far each may move a logit.
    steps: int = Field(default=8, ge=0, le=50)
    step_size: float = Field(default=2.0, gt=0)


class _Energy(nn.Module):
    """The energies of one projection against several embeddings."""

    def __init__(self, inputs: int, embeddings: int, size: int) -> None:
        super().__init__()
        self.projection = nn.Linear(inputs, size)
        self.embeddings = nn.Parameter(torch.randn(embeddings, size))
        self.weight = nn.Parameter(torch.randn(size) / size**0.5)

    def forward(self, x: Tensor) -> Tensor:
        """Returns the negative energies [N, embeddings]. A product is positive if signs agree."""
        u, v = self.projection(x), 1 + self.embeddings
        both_positive: Tensor = u.relu() @ (self.weight * v.relu()).T
        both_negative: Tensor = (-u).relu() @ (self.weight * (-v).relu()).T
        return -both_positive - both_negative

    def slopes(self, x: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the energy's gradients by `x`, and by the weights that `mix` the embeddings."""
        u, v = self.projection(x), 1 + mix @ self.embeddings
        gate = self.weight * torch.sigmoid(_GATE_STEEPNESS * u * v)
        return (gate * v) @ self.projection.weight, (gate * u) @ self.embeddings.T


class ECBM(Family):
    """E(x, y) + E(x, c) + E(c, y): a correction moves the class, and that the other concepts."""

    Options = ECBMOptions
    options: ECBMOptions

    def __init__(self, schema: Schema, width: int, options: ECBMOptions) -> None:
        super().__init__(schema, width, options)
        size = options.hidden_units
        self.input_class = _Energy(width, self.n_classes, size)
        self.input_concept = _Energy(width, 2 * self.n_concepts, size)
        # A projection of the concepts' embeddings is linear in their values.
        self.concept_class = _Energy(self.n_concepts, self.n_classes, size)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the concept logits. They and the input's class logits are the context."""
        present, absent = self.input_concept(h).chunk(2, dim=1)
        return present - absent, torch.cat([present - absent, self.input_class(h)], dim=1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Descends on the free concepts and the class, and then scores every class."""
        z, y = start = context.split([self.n_concepts, self.n_classes], dim=1)
        of_input = 1 - mask.amax(dim=1, keepdim=True)
        of_concepts = 1 + of_input * (self.options.global_energy - 1)
        for _ in range(self.options.steps):
            c = torch.where(mask > 0.5, q, z.sigmoid())
            by_c, by_y = self.concept_class.slopes(2 * c - 1, y.softmax(dim=1))
            # The input's energies, with the entropy, are least at the logits of the start.
            z = z - self._step(
                2 * of_concepts * by_c + of_input * self.options.concept_energy * (z - start[0])
            )
            y = y - self._step(of_concepts * by_y + of_input * (y - start[1]))
        c, side_channel = torch.where(mask > 0.5, q, z.sigmoid()), of_input * start[1]
        return {
            "logits": side_channel + of_concepts * self.concept_class(2 * c - 1),
            "concepts": c,
            "bottleneck": c[..., None].clone(),
            "side_channel": side_channel,
        }

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the three energies' losses, each normalised exactly."""
        z, context = self.score(batch.h)
        signs = 2 * batch.truth_or(z.sigmoid()) - 1
        if self.training:
            draws = torch.maximum(torch.rand_like(signs), torch.rand_like(signs[:, :1]))
            signs = torch.where(draws < _FLIPPED, -signs, signs)
        return (
            _CLASS_WEIGHT * objective.task(context[:, self.n_concepts :], batch)
            + self.options.concept_weight * objective.concept(z, batch)
            + objective.task(self.concept_class(signs), batch)
        )

    def _step(self, slope: Tensor) -> Tensor:
        """As Adam's: about the same length for any slope that is not slight."""
        return self.options.step_size * functional.softsign(slope)
