"""What CEM and MixCEM share: the label is linear in each concept's mix of two embeddings."""

from typing import ClassVar

from torch import Tensor, nn

from .._base import Family


class MixingFamily(Family):
    """Mixes `shared_embeddings` plus `own_embeddings` by q, and applies `label_layer`."""

    #: Whether the head does nothing else. It is then exported in a form that is cheaper to correct.
    only_mixes: ClassVar[bool] = True

    label_layer: nn.Linear

    def own_embeddings(self, p: Tensor, context: Tensor) -> Tensor:
        """[N, K, 2, m]: the input's part of each concept's "present" and "absent" embeddings."""
        raise NotImplementedError

    def shared_embeddings(self) -> Tensor | None:
        """[K, 2, m]: the part that all inputs share. With one, `residual_scale` fades the other."""
        return None

    def bottleneck_weights(self) -> Tensor:
        return self.label_layer.weight
