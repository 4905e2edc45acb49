"""What a model family provides, so that one trainer and one exporter serve them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from conceptserve_runtime import Schema
from conceptserve_train._calibration import fit_platt, fit_temperature
from conceptserve_train._objective import Batch, Objective


class FamilyOptions(BaseModel):
    """The settings that every family has. A family adds its own in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: The weight of the concept loss (lambda_c).
    concept_weight: float = Field(default=5.0, ge=0)
    #: Fits Platt scaling and the label's temperature on validation data.
    calibrate: bool = True


@dataclass(frozen=True)
class Fitted:
    """What is at hand once the backbone is final. `train` costs a pass over the training data."""

    train: Callable[[], Batch]
    val: Batch
    objective: Objective


class Family(nn.Module):
    """Everything after the backbone. `encode` joins the encoder graph; `head` is the head graph."""

    Options: ClassVar[type[FamilyOptions]] = FamilyOptions
    #: The optional head inputs that `head` takes by keyword, with their defaults, each [N, K].
    optional_inputs: ClassVar[dict[str, float]] = {}

    membership: Tensor
    platt_scale: Tensor
    platt_bias: Tensor
    temperature: Tensor

    def __init__(self, schema: Schema, width: int, options: FamilyOptions) -> None:
        super().__init__()
        self.options = options
        self.n_concepts, self.n_classes = len(schema.concepts), len(schema.classes)
        self.register_buffer("membership", torch.from_numpy(schema.membership()), persistent=False)
        self.register_buffer("platt_scale", torch.ones(self.n_concepts))
        self.register_buffer("platt_bias", torch.zeros(self.n_concepts))
        self.register_buffer("temperature", torch.ones(()))

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The uncalibrated concept logits [N, K], and the context [N, C] for the head."""
        raise NotImplementedError

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """`logits` [N, L], and any optional outputs, from predicted `p` and corrected `q`."""
        raise NotImplementedError

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """What training minimises."""
        raise NotImplementedError

    def finish(self, fitted: Fitted) -> None:
        """Any stage that follows the main training, before calibration."""

    def encode(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's `concept_probs` and `context`."""
        z, context = self.score(h)
        return torch.sigmoid(self.platt_scale * z + self.platt_bias), context

    def head(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, **optional: Tensor
    ) -> dict[str, Tensor]:
        """The head's outputs, by name."""
        q = torch.where(mask > 0.5, values, p)
        outputs = self.predict(p, context, mask, q, **optional)
        return {"logits": outputs.pop("logits") / self.temperature, "concepts": q, **outputs}

    def uncorrected_logits(self, h: Tensor) -> Tensor:
        """The answer before anyone corrects it."""
        p, context = self.encode(h)
        return self.head(p, context, torch.zeros_like(p), torch.zeros_like(p))["logits"]

    @torch.no_grad()
    def calibrate(self, val: Batch) -> None:
        """Concepts first: the label's logits depend on them."""
        self.platt_scale, self.platt_bias = fit_platt(self.score(val.h)[0], val.concepts, val.known)
        self.temperature *= fit_temperature(self.uncorrected_logits(val.h), val.labels)

    def random_corrections(self, batch: Batch, rate: float) -> Tensor:
        """A mask that corrects each known group with probability `rate`, in training only."""
        shape = (len(batch.known), len(self.membership))
        groups = torch.rand(shape, device=batch.known.device) < rate * self.training
        return (groups.float() @ self.membership) * batch.known
