"""P-CBM: Yuksekgonul et al., "Post-hoc Concept Bottleneck Models", ICLR 2023."""

import torch
from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Fitted, Objective, RevisedOptions
from .._fitting import minimise
from .._unlabelled._elastic_net import fit_elastic_net
from .._unlabelled._projection import ProjectingFamily, ScoredPhrases


class PCBMOptions(RevisedOptions):
    #: The C of each concept's linear SVM: smaller is smoother.
    svm_c: float = Field(default=0.01, gt=0)
    #: The strength of the label layer's elastic net, which by default validation chooses.
    complexity: float | None = Field(default=None, ge=0)
    #: Its share of L1.
    l1_ratio: float = Field(default=0.99, ge=0, le=1)


class PCBM(ProjectingFamily):
    """Trains a black box, then projects its features on concept vectors and classifies those.

    The vectors are those of SVMs, or of phrases.
    """

    Options = PCBMOptions
    platt_scaled = True
    _concepts_from = frozenset({"labels", "phrase"})
    options: PCBMOptions

    def __init__(self, schema: Schema, width: int, options: PCBMOptions) -> None:
        super().__init__(schema, width, options)
        self.black_box = nn.Linear(width, self.n_classes)
        self._add_layers(width)

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        return objective.task(self.black_box(batch.h), batch)

    def finish(self, fitted: Fitted) -> None:
        """Fits the concept vectors, and then a sparse label layer."""
        train = fitted.train()
        self._fit_svms(train)
        self.scale.fit(self.concept_vectors(train.h).detach())
        scores = nn.Sequential(self.concept_vectors, self.scale)
        train, val = (b._replace(h=scores(b.h).detach()) for b in (train, fitted.val))
        self.percentiles.fit(train.h)
        self._fit_to_scores(Fitted(lambda: train, val, fitted.objective))

    def _fit_to_scores(self, scores: Fitted) -> None:
        fit_elastic_net(self.label_layer, scores, self.options.complexity, self.options.l1_ratio)

    def _fit_svms(self, train: Batch) -> None:
        """All the concepts' SVMs at once, with the squared hinge loss."""

        def loss() -> Tensor:
            slack: Tensor = (1 - (2 * train.concepts - 1) * self.concept_vectors(train.h)).relu()
            hinge = self.options.svm_c * (train.known * slack.square()).sum()
            return hinge + 0.5 * self.concept_vectors.weight.square().sum()

        minimise(loss, list(self.concept_vectors.parameters()))


class ResidualPCBM(PCBM):
    """A P-CBM, plus a linear layer on the features that learns what the concepts left over."""

    def __init__(self, schema: Schema, width: int, options: PCBMOptions) -> None:
        super().__init__(schema, width, options)
        self.residual = nn.Linear(width, self.n_classes, bias=False)
        nn.init.zeros_(self.residual.weight)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Adds the residual's logits to the context."""
        margins, scores = super().score(h)
        return margins, torch.cat([scores, self.residual(h)], dim=1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Adds the residual's logits to P-CBM's."""
        outputs = super().predict(p, context, mask, q)
        residual = context[:, self.n_concepts :]
        return outputs | {"logits": outputs["logits"] + residual, "side_channel": residual}

    def finish(self, fitted: Fitted) -> None:
        """Fits the P-CBM, and then the residual."""
        super().finish(fitted)
        self._fit_to_labels(self.residual, fitted, learning_rate=0.001)

    def fit_phrases(self, phrases: ScoredPhrases, directions: Tensor, fitted: Fitted) -> None:
        super().fit_phrases(phrases, directions, fitted)
        self._fit_to_labels(self.residual, fitted, learning_rate=0.001)
