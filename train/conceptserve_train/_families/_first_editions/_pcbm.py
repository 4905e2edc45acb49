"""P-CBM with the MixCEM paper's label layer, whose weights are small and never zero."""

from pydantic import Field
from torch import Tensor

from .._base import Batch, Fitted
from .._fitting import fit_stage
from .._scalar import _pcbm


class PCBMOptions(_pcbm.PCBMOptions):
    #: The weight of the elastic net, which is a mean over the weights, and its share of L1.
    complexity: float = Field(default=1e-3, ge=0)
    l1_ratio: float = Field(default=0.1, ge=0, le=1)


class PCBM(_pcbm.PCBM):
    """Fits the label layer with Adam."""

    Options = PCBMOptions
    options: PCBMOptions

    def _fit_to_scores(self, scores: Fitted) -> None:
        def loss(batch: Batch) -> Tensor:
            weights, share = self.label_layer.weight, self.options.l1_ratio
            net = share * weights.abs().mean() + (1 - share) * weights.square().mean()
            task_loss = scores.objective.task(self.label_layer(batch.h), batch)
            return task_loss + self.options.complexity * net

        parameters = self.label_layer.parameters()
        fit_stage(parameters, loss, scores.train(), scores.val, learning_rate=0.02)


class ResidualPCBM(_pcbm.ResidualPCBM, PCBM):
    """The same, with the residual."""
