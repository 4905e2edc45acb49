"""TabCBM: Espinosa Zarlenga et al., "Concept-Based Interpretable Neural Networks for Tabular Data".

TMLR 2024. Served masks are hard, so that a column outside a concept's mask has no effect on it.
"""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_train._backbones import mlp
from .._base import Batch, Family, Objective, RevisedOptions
from .._linked._sampling import straight_through

_MOST_COHERENT = 32
_PRETRAINING_BATCH, _PRETRAINING_RATE = 128, 0.003
_MASK_TEMPERATURE = 0.5
# A mask's highest logit. A column that was never dropped could never be found idle.
_OPEN = 4.0


class TabCBMOptions(RevisedOptions):
    #: Concepts to find without labels, beside those in the data.
    discover: int = Field(default=0, ge=0, le=256)
    #: The size of the space in which a masked row meets its concept's vector.
    hidden_units: int = Field(default=16, ge=1)
    #: What each column in a mask costs (lambda_spec), and concept vectors that are alike do.
    specificity_weight: float = Field(default=0.03, ge=0)
    diversity_weight: float = Field(default=0.3, ge=0)
    #: What a concept's highest scores in a batch gain.
    coherence_weight: float = Field(default=0.1, ge=0)
    #: Batches in which the generators first learn to reconstruct a masked row, and its mask.
    pretraining_steps: int = Field(default=100, ge=0)
    #: Batches before the masks start to close: a column is dropped for good, so not too soon.
    warm_up_steps: int = Field(default=300, ge=0)


class _EachConcept(nn.Module):
    """A linear layer for each concept, from [K, N, inputs] to [K, N, outputs]."""

    def __init__(self, concepts: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(concepts, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(concepts, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias


class TabCBM(Family):
    """A concept's score is how well a few columns align with the vector that it makes of them."""

    Options = TabCBMOptions
    reads_columns = True
    fast_learners = ("masks",)
    options: TabCBMOptions
    masks: nn.Embedding

    def __init__(self, schema: Schema, width: int, options: TabCBMOptions) -> None:
        super().__init__(schema, width, options)
        concepts, size = self.n_concepts, options.hidden_units
        self.masks = nn.Embedding.from_pretrained(
            torch.full((concepts, width), _OPEN), freeze=False
        )
        self.encoder = nn.Sequential(mlp([width, 2 * size]), nn.Linear(2 * size, size))
        self.generators = nn.Sequential(
            _EachConcept(concepts, width, size), nn.LeakyReLU(), _EachConcept(concepts, size, size)
        )
        self.label_network = nn.Sequential(mlp([concepts, 64]), nn.Linear(64, self.n_classes))
        #: The Cholesky factor of the columns' correlations.
        self.column_factor: Tensor = nn.Buffer(torch.eye(width))
        self.steps_taken: Tensor = nn.Buffer(torch.zeros(()))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Computes each concept's logit from its masked columns."""
        z = self._scores(h, self.concept_columns().float()[:, None])[0]
        return z, z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        return {"logits": self.label_network(2 * q - 1)}

    def concept_columns(self) -> Tensor:
        return self.masks.weight > 0

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the joint loss, with the coherence, diversity and specificity terms."""
        self.steps_taken += self.training
        options, closing = self.options, bool(self.steps_taken >= self.options.warm_up_steps)
        gates = self.concept_columns().float()[:, None]
        if self.training and closing:
            self.masks.weight.data.clamp_(max=_OPEN)
            gates = self._drawn_gates(self.masks.weight[:, None], 1)
        z, vectors = self._scores(batch.h, gates)
        p = z.sigmoid()
        # Sampled bits in training: a score that is only 0 or 1 cannot smuggle a second concept.
        bits = torch.bernoulli(p.detach()) + p - p.detach() if self.training else p
        q = torch.where(self.random_corrections(batch, 0.5).bool(), batch.concepts, bits)

        # A labelled concept has its labels to be coherent with.
        highest = p.topk(min(_MOST_COHERENT, max(len(p) // 4, 1)), dim=0).values
        coherence = (highest.mean(dim=0) * (1 - batch.known.amax(dim=0))).mean()
        overlaps = torch.einsum("jnd,knd->njk", vectors, vectors).triu(diagonal=1).abs()
        # Validation always counts it, or an epoch with every mask open would look the best.
        specificity = options.specificity_weight * (closing or not self.training)
        return (
            objective.task(self.label_network(2 * q - 1), batch)
            + options.concept_weight * objective.concept(z, batch)
            - options.coherence_weight * coherence
            + options.diversity_weight * overlaps.mean()
            + specificity * self.masks.weight.sigmoid().sum(dim=1).mean()
        )

    def _begin(self, train: Callable[[], Batch]) -> None:
        """Measures the columns' correlations, and pretrains the generators."""
        data = train()
        columns = functional.normalize(data.h - data.h.mean(dim=0), dim=0).double()
        # A little shrunk, since a column can repeat another.
        correlations = (0.99 * columns.T @ columns).fill_diagonal_(1)
        self.column_factor = torch.linalg.cholesky(correlations).float()

        decoder = nn.Linear(self.options.hidden_units, 2 * data.h.shape[1])
        parameters = [*self.generators.parameters(), *decoder.parameters()]
        optimizer = torch.optim.Adam(parameters, _PRETRAINING_RATE)
        for _ in range(self.options.pretraining_steps):
            optimizer.zero_grad()
            self._reconstruction_loss(data._drawn(_PRETRAINING_BATCH).h, decoder).backward()
            optimizer.step()

    def _reconstruction_loss(self, h: Tensor, decoder: nn.Module) -> Tensor:
        gates = self._drawn_gates(torch.zeros_like(h[:1]), len(h))
        row, mask = decoder(self.generators(gates * h)).chunk(2, dim=2)
        of_mask = functional.binary_cross_entropy_with_logits(mask, gates.expand_as(mask))
        loss: Tensor = (row - h).square().mean() + of_mask
        return loss

    def _scores(self, h: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits [N, K], and the concepts' vectors [K, N, m], of unit length."""
        masked = gates * h  # [K, N, width]. The columns are standardised, so 0 is their mean.
        vectors = functional.normalize(self.generators(masked), dim=2)
        return (vectors * self.encoder(masked)).sum(dim=2).T, vectors

    def _drawn_gates(self, logits: Tensor, rows: int) -> Tensor:
        """Draws masks [K or 1, rows, width], which keep correlated columns together (a copula)."""
        normal = torch.randn(len(logits), rows, logits.shape[-1], device=logits.device)
        uniform = torch.special.ndtr(normal @ self.column_factor.T)
        return straight_through(logits, _MASK_TEMPERATURE, uniform)
