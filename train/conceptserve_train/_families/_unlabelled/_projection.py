"""The base of the families whose concepts are directions of the features, such as phrases'."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_train._backbones import Standardise
from .._base import Family, Fitted
from .._layers import Percentiles
from ._elastic_net import fit_elastic_net


@dataclass(frozen=True)
class ScoredPhrases:
    """K phrases, as a vision-language model sees them."""

    #: [K, width], in the space of its image tower.
    vectors: Tensor
    #: [K, L]: 1 where the phrase was written for that class.
    owners: Tensor
    #: The cosine with each picture of the split, [N, K].
    train: Tensor
    val: Tensor

    def take(self, kept: list[int]) -> Self:
        """Returns some of the phrases."""
        return type(self)(
            self.vectors[kept], self.owners[kept], self.train[:, kept], self.val[:, kept]
        )


class ProjectingFamily(Family):
    """Projects the features on each concept's direction, and classifies those scores linearly."""

    #: Whether, with phrases, the backbone must be the vision-language model's own image tower.
    reads_tower: ClassVar[bool] = True

    def _add_layers(self, width: int) -> None:
        self.concept_vectors = nn.Linear(width, self.n_concepts)
        self.scale = Standardise(self.n_concepts)
        self.percentiles = Percentiles(self.n_concepts)
        self.label_layer = nn.Linear(self.n_concepts, self.n_classes)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the projections, and the same standardised as the context."""
        margins = self.concept_vectors(h)
        return margins, self.scale(margins)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Classifies the scores, with corrected ones at their percentiles."""
        c = self.percentiles(context[:, : self.n_concepts], mask, q)
        return {"logits": self.label_layer(c), "bottleneck": c[..., None]}

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight

    @classmethod
    def directions(cls, phrases: ScoredPhrases, fitted: Fitted) -> Tensor:
        """Returns each phrase's direction [K, width] among the backbone's features."""
        return phrases.vectors

    @classmethod
    def leave_out(
        cls,
        phrases: ScoredPhrases,
        random: ScoredPhrases,
        projected: Tensor,
        fitted: Fitted,
        options: Any,
    ) -> dict[int, str]:
        """Says which phrases are not to be concepts, and why. `projected` is of validation."""
        return {}

    @torch.no_grad()
    def fit_phrases(self, phrases: ScoredPhrases, directions: Tensor, fitted: Fitted) -> None:
        """Takes the phrases' directions, at a scale that standardises them, and fits the label."""
        train = fitted.train()
        spread = Standardise(self.n_concepts)
        spread.fit(train.h @ directions.T)
        self.concept_vectors.weight.copy_(directions / spread.std[:, None])
        self.concept_vectors.bias.copy_(-spread.mean / spread.std)
        train, val = (b._replace(h=self.concept_vectors(b.h)) for b in (train, fitted.val))
        self.percentiles.fit(train.h)
        self._fit_label_layer(phrases, Fitted(lambda: train, val, fitted.objective))

    def _manifest_fields(self, schema: Schema) -> dict[str, Any]:
        """Lists each class's weights that are not zero, if the label layer is sparse."""
        weights = self.bottleneck_weights().detach() / self.temperature
        rows = (
            {name: float(f"{w:.4g}") for name, w in zip(schema.concepts, row, strict=True) if w}
            for row in weights.tolist()
        )
        by_class = dict(zip(schema.classes, rows, strict=True))
        return {} if weights.all() else {"label_weights": by_class}

    def _fit_label_layer(self, phrases: ScoredPhrases, scores: Fitted) -> None:
        fit_elastic_net(self.label_layer, scores)
