"""Yeh et al., "On Completeness-aware Concept-Based Explanations in Deep Neural Networks", 2020.

A concept's score is its highest cosine over the picture, with no threshold. The classifier is
linear, so the decoder's last layer and the classifier are one layer here.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from conceptserve_train._backbones import Spotter, SpottingBackbone, Standardise, mlp
from .._base import Batch, Family, FamilyOptions, Fitted, Objective
from .._fitting import fit_stage
from .._layers import Percentiles

# A score one standard deviation past its threshold has a probability of 98%.
_STEEPNESS = 4
_OTSU_WEIGHT, _MOST_ROWS = 0.1, 4000


class DiscoveryOptions(FamilyOptions):
    #: Whether a concept is looked for at each place of a picture, or in its features as a whole.
    places: bool = True
    hidden_units: int = Field(default=500, ge=1)
    #: What a concept gains by lying near its best examples, and loses by resembling another.
    coherence_weight: float = Field(default=0.1, ge=0)
    diversity_weight: float = Field(default=0.1, ge=0)


class Classifier(Family):
    """The ordinary classifier that the concepts are then found in. It has no concepts itself."""

    def __init__(self, schema: Schema, width: int, options: FamilyOptions) -> None:
        super().__init__(schema, width, options)
        self.layer = nn.Linear(width, self.n_classes)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        return h.new_zeros(len(h), self.n_concepts), self.layer(h)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        return {"logits": context}

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        return objective.task(self.layer(batch.h), batch)

    def finish(self, fitted: Fitted) -> None:
        """Fits the layer to the final features: a weak classifier would flatter the concepts."""
        self._fit_to_labels(self.layer, fitted, learning_rate=0.01)


class Discovery(Family):
    """A few unnamed concepts, from which a small network recovers a classifier's accuracy."""

    Options = DiscoveryOptions
    _concepts_from = frozenset({"discovery"})
    options: DiscoveryOptions

    def __init__(self, schema: Schema, width: int, options: DiscoveryOptions) -> None:
        super().__init__(schema, width, options)
        concepts = self.n_concepts
        self.classifier = Classifier(schema, width - concepts * options.places, options)
        # With places, the backbone holds it, and its features end with the scores.
        self.spotter = None if options.places else Spotter(width, concepts)
        self.scale = Standardise(concepts)
        self.thresholds: Tensor = nn.Buffer(torch.zeros(concepts))
        self.percentiles = Percentiles(concepts)
        self.decoder = decoder(concepts, options.hidden_units, self.n_classes)

    @classmethod
    def _around(
        cls, backbone: nn.Module, example: Tensor, schema: Schema, options: FamilyOptions
    ) -> nn.Module:
        assert isinstance(options, DiscoveryOptions)
        if options.places:
            return SpottingBackbone(backbone, example, len(schema.concepts))
        return backbone

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits, and the standardised scores as the context."""
        z = self.scale(self._scores(h))
        return _STEEPNESS * (z - self.thresholds), z

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Decodes the scores, with corrected ones at their percentiles."""
        c = self.percentiles(context, mask, q)
        return {"logits": self.decoder(c), "bottleneck": c[..., None]}

    @torch.no_grad()
    def finish(self, fitted: Fitted) -> None:
        """Scales the scores of the concepts that were found, and fits the decoder to them."""
        train, val = (b._replace(h=self._scores(b.h)) for b in (fitted.train(), fitted.val))
        self.scale.fit(train.h)
        train, val = (b._replace(h=self.scale(b.h)) for b in (train, val))
        self.percentiles.fit(train.h)
        fit_decoder(self.decoder, train, val, fitted.objective)
        drawn = train._drawn(_MOST_ROWS) if len(train.h) > _MOST_ROWS else train
        self.thresholds = torch.stack([self._threshold(drawn, at) for at in range(self.n_concepts)])

    def _threshold(self, scores: Batch, concept: int) -> Tensor:
        """The score from which a concept is present: where saying so best keeps the labels.

        Where the label does not care, it is where the scores fall into two sets (Otsu's rule).
        """
        mask = (torch.arange(self.n_concepts) == concept).float()

        def chance_of_label(value: float) -> Tensor:
            logits: Tensor = self.decoder(self.percentiles(scores.h, mask, value * mask))
            return logits.softmax(dim=1).gather(1, scores.labels[:, None])[:, 0]

        ordered, order = scores.h[:, concept].sort()
        below = torch.arange(1, count := len(ordered))
        if count < 2:
            return ordered[0]
        gain = (chance_of_label(0) - chance_of_label(1))[order].cumsum(dim=0)[:-1] / count
        apart = (ordered - ordered.mean()).cumsum(dim=0)[:-1].square() / (below * (count - below))
        at = (gain + _OTSU_WEIGHT * apart).argmax()
        return (ordered[at] + ordered[at + 1]) / 2

    def _scores(self, h: Tensor) -> Tensor:
        scores: Tensor = self.spotter(h[:, None]) if self.spotter else h[:, -self.n_concepts :]
        return scores


def decoder(concepts: int, hidden_units: int, classes: int) -> nn.Module:
    """Makes the network from standardised scores to logits."""
    return nn.Sequential(mlp([concepts, hidden_units]), nn.Linear(hidden_units, classes))


def fit_decoder(net: nn.Module, train: Batch, val: Batch, objective: Objective) -> None:
    """Fits a decoder to batches whose `h` holds the standardised scores."""

    def loss(batch: Batch) -> Tensor:
        return objective.task(net(batch.h), batch)

    fit_stage(net.parameters(), loss, train, val, learning_rate=0.01)
