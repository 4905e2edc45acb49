"""What a model family provides, so that one trainer and one exporter serve them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from conceptserve_runtime._bundle import Schema
from ._calibration import fit_platt, fit_temperature
from ._objective import Batch, Objective


class FamilyOptions(BaseModel):
    """The settings that every family has. A family adds its own in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: The weight of the concept loss (lambda_c).
    concept_weight: float = Field(default=5.0, ge=0)
    #: Fits the label's temperature, and Platt scaling where the family has it, on validation data.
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
    #: Whether calibration rescales the concepts. If the label was learned from them, it must not.
    platt_scaled: ClassVar[bool] = False
    #: Submodules that AdamW trains faster: a layer that reads probabilities needs large weights.
    fast_learners: ClassVar[tuple[str, ...]] = ()
    #: Whether `h` is a table's standardised columns themselves, with no MLP before.
    reads_columns: ClassVar[bool] = False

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
        """`logits` [N, L], and any optional outputs, from predicted `p` and corrected `q`.

        `bottleneck` [N, K, m] is each concept's representation, and `side_channel` [N, S] whatever
        else the label reads. `concepts` replaces `q`, if one correction moves other concepts.
        `policy_scores` [N, groups] ranks the questions. `rule_literals` [N, L, K] is each class's
        rule: 1 for a concept, -1 for its negation, 0 for neither.
        """
        raise NotImplementedError

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """What training minimises."""
        raise NotImplementedError

    def finish(self, fitted: Fitted) -> None:
        """Any stage that follows the main training, before calibration."""

    def bottleneck_weights(self) -> Tensor | None:
        """[L, K * m], if the logits are linear in the bottleneck and no concept moves another.

        Such a family gets exact contributions.
        """
        return None

    def concept_columns(self) -> Tensor | None:
        """[K, width]: for a family that `reads_columns`, which of them each concept depends on."""
        return None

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
        if self.platt_scaled:
            z = self.score(val.h)[0]
            unscaled, loss = (self.platt_scale, self.platt_bias), self._tempered_loss(val)
            self.platt_scale, self.platt_bias = fit_platt(z, val.concepts, val.known)
            # A scaling that rests on a few rows must not spoil the label, which every row has.
            if val.known.mean() < 0.5 and self._tempered_loss(val) > loss:
                self.platt_scale, self.platt_bias = unscaled
        self.temperature *= fit_temperature(self.uncorrected_logits(val.h), val.labels)

    def random_corrections(self, batch: Batch, rate: float, *, by_group: bool = True) -> Tensor:
        """In training, a mask of each known group, or concept, with probability `rate`."""
        units = len(self.membership) if by_group else self.n_concepts
        draws = torch.rand(len(batch.known), units, device=batch.known.device)
        chosen = (draws < rate * self.training).float()
        return (chosen @ self.membership if by_group else chosen) * batch.known

    def _tempered_loss(self, val: Batch) -> Tensor:
        """The label's cross-entropy at its best temperature."""
        logits = self.uncorrected_logits(val.h)
        return nn.functional.cross_entropy(logits / fit_temperature(logits, val.labels), val.labels)
