"""CEM: Espinosa Zarlenga et al., "Concept Embedding Models", NeurIPS 2022."""

from typing import ClassVar

from pydantic import Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from .._base import Batch, Family, FamilyOptions, Objective
from .._layers import Activation, EmbeddingPairs, Scorer, mix
from .._tasks import OrderedLayer


class MixingFamily(Family):
    """The base of CEM and MixCEM: the label is linear in each concept's mix of two embeddings."""

    #: Whether the head does nothing else. It is then exported in a form that is cheaper to correct.
    only_mixes: ClassVar[bool] = True

    label_layer: nn.Linear | OrderedLayer

    def own_embeddings(self, p: Tensor, context: Tensor) -> Tensor:
        """[N, K, 2, m]: the input's part of each concept's "present" and "absent" embeddings."""
        raise NotImplementedError

    def shared_embeddings(self) -> Tensor | None:
        """[K, 2, m]: the part that all inputs share. With one, `residual_scale` fades the other."""
        return None

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight


class EmbeddingOptions(FamilyOptions):
    """The settings of the families that mix embeddings."""

    embedding_size: int = Field(default=16, ge=1)
    embedding_activation: Activation = "leakyrelu"
    #: One scorer for all concepts, or one each.
    shared_scorer: bool = False
    #: How often training corrects a concept, or a group of them (p_int).
    intervention_rate: float = Field(default=0.25, ge=0, le=1)


class CEMOptions(EmbeddingOptions):
    shared_scorer: bool = True


class CEM(MixingFamily):
    """Each input gives each concept two embeddings, and the concept's probability mixes them."""

    Options: ClassVar[type[EmbeddingOptions]] = CEMOptions
    takes_every_task = True
    options: EmbeddingOptions

    def __init__(self, schema: Schema, width: int, options: EmbeddingOptions) -> None:
        super().__init__(schema, width, options)
        concepts, size = self.n_concepts, options.embedding_size
        self.embeddings = EmbeddingPairs(width, concepts, size, options.embedding_activation)
        self.scorer = Scorer(1 if options.shared_scorer else concepts, size)
        self.label_layer = self._learning.label_layer(concepts * size, self.n_classes)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Scores each pair of embeddings. The pairs are the context."""
        pairs = self.embeddings(h)  # [N, K, 2, m]
        return self.scorer(pairs), pairs.flatten(1)

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Mixes each pair by `q`, and classifies the mixes."""
        c = mix(q, self.own_embeddings(p, context))  # [N, K, m]
        return {"logits": self.label_layer(c.flatten(1)), "bottleneck": c}

    def own_embeddings(self, p: Tensor, context: Tensor) -> Tensor:
        """Returns the pairs, all of which depend on the input."""
        return context.reshape(-1, *self.embeddings.shape)

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the joint loss, with some concepts corrected at random."""
        z, context = self.score(batch.h)
        mask = self.random_corrections(batch, self.options.intervention_rate, by_group=False)
        logits = self.head(z.sigmoid(), context, mask, batch.concepts)["logits"]
        concept_loss = objective.concept(z, batch)
        return objective.task(logits, batch) + self.options.concept_weight * concept_loss
