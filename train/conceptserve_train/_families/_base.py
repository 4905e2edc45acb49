"""What a family provides and learns with, so that one trainer and one exporter serve all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._decision import task_of
from conceptserve_train._config import TrainConfig
from ._fitting import Batch, fit_platt, fit_sharpening, fit_stage, fit_temperature
from ._tasks import TaskLearning, learning_of

_SHARES = (0.25, 0.5, 0.75, 1)


class Objective(nn.Module):
    """The task loss and the concept loss, with the run's class and concept weights.

    Args:
        config: Says which weights to use.
        concepts: The training split's concepts [N, K], NaN where unknown.
        labels: Its labels [N].
        classes: The number of classes.
        schema: Gives the task and the measured concepts. By default a class, and none.
    """

    def __init__(
        self,
        config: TrainConfig,
        concepts: Tensor,
        labels: Tensor,
        classes: int,
        schema: Schema | None = None,
    ) -> None:
        super().__init__()
        self._learning = learning_of(schema) if schema else TaskLearning()
        balance = self._learning.balancing_weights
        self.class_weights = nn.Buffer(
            balance(labels, classes) if config.class_weights else torch.ones(classes)
        )

        rarity = (concepts == 0).sum(0).clamp(min=1) / (concepts == 1).sum(0).clamp(min=1)
        rarity[list(schema._measures) if schema else []] = 1
        ones, kind = torch.ones_like(rarity), config.concept_weights
        self.term_weights = nn.Buffer(rarity if kind == "paper" else ones)
        self.positive_weights = nn.Buffer(rarity if kind == "balanced" else ones)

    def task(self, logits: Tensor, batch: Batch) -> Tensor:
        """Returns the task's loss of class `logits` [N, L] against the labels of `batch`."""
        return self._learning.loss(logits, batch.labels, self.class_weights)

    def concept(self, concept_logits: Tensor, batch: Batch) -> Tensor:
        """Returns the mean binary cross-entropy of `concept_logits` where `batch` knows them."""
        total = functional.binary_cross_entropy_with_logits(
            concept_logits,
            batch.concepts,
            weight=batch.known * self.term_weights,
            pos_weight=self.positive_weights,
            reduction="sum",
        )
        return total / batch.known.sum().clamp(min=1)


class FamilyOptions(BaseModel):
    """The settings that every family has. A family adds its own in a subclass.

    Attributes:
        concept_weight: The weight of the concept loss (lambda_c).
        calibrate: Whether to fit the label's temperature, and any Platt scaling, on validation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    concept_weight: float = Field(default=5.0, ge=0)
    calibrate: bool = True


class RevisedOptions(FamilyOptions):
    """The settings of a family that has replaced an earlier model of its name."""

    #: 1 is the earlier model. A run that records no edition is of that one.
    edition: int = Field(default=2, ge=1, le=2)


@dataclass(frozen=True)
class Fitted:
    """What `Family.finish` gets, once the backbone is final.

    Attributes:
        train: Returns the whole training split, which costs a pass over it.
        val: The whole validation split.
        objective: The run's loss terms.
    """

    train: Callable[[], Batch]
    val: Batch
    objective: Objective


class Family(nn.Module):
    """A kind of concept model: everything after the backbone.

    A subclass implements `score`, `predict` and `loss`. Shapes count N samples, K concepts and
    L classes.

    Args:
        schema: The classes, concepts and groups.
        width: The size of the backbone's features `h`.
        options: An instance of `Options`.

    Attributes:
        Options: The class of the family's settings.
        optional_inputs: The head inputs [N, K] that `head` takes by keyword, with their defaults.
        platt_scaled: Whether calibration rescales the concepts; not if the label learned on them.
        fast_learners: Submodules that AdamW trains faster, such as one that reads probabilities.
        reads_columns: Whether `h` is a table's standardised columns themselves, with no MLP.
        takes_every_task: Whether it learns grades, numbers, several labels and measured concepts.
    """

    Options: ClassVar[type[FamilyOptions]] = FamilyOptions
    optional_inputs: ClassVar[dict[str, float]] = {}
    platt_scaled: ClassVar[bool] = False
    fast_learners: ClassVar[tuple[str, ...]] = ()
    reads_columns: ClassVar[bool] = False
    takes_every_task: ClassVar[bool] = False
    # What can give it its concepts: "labels", or an origin in `Schema.origins`.
    _concepts_from: ClassVar[frozenset[str]] = frozenset({"labels"})
    # Whether its logits are logs of a mean over samples, which magnify a rare class's rounding.
    _averages_samples: ClassVar[bool] = False

    def __init__(self, schema: Schema, width: int, options: FamilyOptions) -> None:
        super().__init__()
        self.options = options
        self._task, self._learning = task_of(schema), learning_of(schema)
        self._has_measured = bool(schema.measured)
        self._is_measured = nn.Buffer(torch.from_numpy(schema._is_measured()), persistent=False)
        self.n_concepts, self.n_classes = len(schema.concepts), len(schema.classes)
        self.membership = nn.Buffer(torch.from_numpy(schema.membership()), persistent=False)
        self.platt_scale: Tensor = nn.Buffer(torch.ones(self.n_concepts))
        self.platt_bias: Tensor = nn.Buffer(torch.zeros(self.n_concepts))
        self.temperature: Tensor = nn.Buffer(torch.ones(()))
        # A head cannot tell a true level from an estimate, so its interval would never narrow.
        self._sharpening: Tensor | None
        sharpening = torch.zeros(self.n_concepts, 1) if self._learning.sharpens else None
        self.register_buffer("_sharpening", sharpening)

    def score(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the uncalibrated concept logits [N, K] and the head's context [N, C] for `h`."""
        raise NotImplementedError

    def predict(self, p: Tensor, context: Tensor, mask: Tensor, q: Tensor) -> dict[str, Tensor]:
        """Predicts the label from the concepts.

        Args:
            p: The predicted concept probabilities [N, K].
            context: What `score` gave.
            mask: 1 where a concept is corrected [N, K].
            q: The probabilities after the corrections [N, K].

        Returns:
            `logits` [N, L], and any of these. `bottleneck` [N, K, m] is each concept's
            representation, and `side_channel` [N, S] whatever else the label reads. `concepts`
            replaces `q`, if one correction moves others. `policy_scores` [N, groups] ranks the
            questions. `rule_literals` [N, L, K] is each class's rule: 1 for a concept, -1 for its
            negation, 0 for neither.
        """
        raise NotImplementedError

    def loss(self, batch: Batch, objective: Objective) -> Tensor:
        """Returns the scalar that training minimises on `batch`, from the terms of `objective`."""
        raise NotImplementedError

    def finish(self, fitted: Fitted) -> None:
        """Runs any stage that follows the main training, on `fitted`, before calibration."""

    def bottleneck_weights(self) -> Tensor | None:
        """Returns the label's weights [L, K * m], which give exact contributions, or None.

        The logits must be linear in the bottleneck, and no concept may move another.
        """
        return None

    def concept_columns(self) -> Tensor | None:
        """Returns which columns each concept reads [K, width] if `reads_columns`, or None."""
        return None

    def encode(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the calibrated concept probabilities and the context for `h`: the encoder."""
        z, context = self.score(h)
        return torch.sigmoid(self.platt_scale * z + self.platt_bias), context

    def head(
        self, p: Tensor, context: Tensor, mask: Tensor, values: Tensor, **optional: Tensor
    ) -> dict[str, Tensor]:
        """Sets the concepts under `mask` to `values`, and returns `predict`'s outputs: the head."""
        q = torch.where(mask > 0.5, values, p)
        outputs = self.predict(p, context, mask, q, **optional)
        logits = outputs.pop("logits") / self.temperature
        if self._sharpening is not None and not self.training:
            logits = logits * (mask @ self._sharpening).exp()
        return {"logits": logits, "concepts": q, **outputs}

    def uncorrected_logits(self, h: Tensor) -> Tensor:
        """Returns the class logits [N, L] for `h`, with nothing corrected."""
        p, context = self.encode(h)
        return self.head(p, context, torch.zeros_like(p), torch.zeros_like(p))["logits"]

    @torch.no_grad()
    def calibrate(self, val: Batch) -> None:
        """Fits on `val` the concepts' Platt scaling, and then the label's temperature."""
        if self.platt_scaled:
            z = self.score(val.h)[0]
            unscaled, loss = (self.platt_scale, self.platt_bias), self._tempered_loss(val)
            self.platt_scale, self.platt_bias = fit_platt(z, val.concepts, val.known)
            # A scaling that rests on a few rows must not spoil the label, which every row has.
            if val.known.mean() < 0.5 and self._tempered_loss(val) > loss:
                self.platt_scale, self.platt_bias = unscaled
        logits = self.uncorrected_logits(val.h)
        self.temperature *= fit_temperature(logits, val.labels, self._learning)
        if self._sharpening is not None:
            self._fit_sharpening(val)

    def random_corrections(self, batch: Batch, rate: float, *, by_group: bool = True) -> Tensor:
        """Draws the concepts to correct in a training step.

        Args:
            batch: Only its known concepts can be drawn.
            rate: The probability of each draw.
            by_group: Whether whole groups are drawn, or single concepts.

        Returns:
            A mask [N, K], which is all zeros outside training.
        """
        units = len(self.membership) if by_group else self.n_concepts
        draws = torch.rand(len(batch.known), units, device=batch.known.device)
        chosen = (draws < rate * self.training).float()
        return (chosen @ self.membership if by_group else chosen) * batch.known

    @classmethod
    def _around(
        cls, backbone: nn.Module, example: Tensor, schema: Schema, options: FamilyOptions
    ) -> nn.Module:
        """Returns the backbone, with anything that the family needs inside it."""
        return backbone

    def _begin(self, train: Callable[[], Batch]) -> None:
        """Runs any stage that comes before the first epoch. Calling `train` costs a pass."""

    def _manifest_fields(self, schema: Schema) -> dict[str, Any]:
        """Returns what a bundle says of the model beside its graphs, by `Manifest` field."""
        return {}

    def _fit_to_labels(self, layer: nn.Module, fitted: Fitted, learning_rate: float) -> None:
        """Fits one layer to the task loss of the uncorrected answers, leaving the others."""

        def loss(batch: Batch) -> Tensor:
            return fitted.objective.task(self.uncorrected_logits(batch.h), batch)

        fit_stage(layer.parameters(), loss, fitted.train(), fitted.val, learning_rate=learning_rate)

    def _fit_sharpening(self, val: Batch) -> None:
        """Fits it under corrections of every share of the groups, and of all of them."""
        assert self._sharpening is not None
        self._sharpening.zero_()
        p, context = self.encode(val.h)
        draws = (torch.rand(len(p), len(self.membership)) < share for share in _SHARES)
        masks = [chosen.float() @ self.membership * val.known for chosen in draws]
        logits = torch.cat([self.head(p, context, mask, val.concepts)["logits"] for mask in masks])
        labels = torch.cat([val.labels] * len(masks))
        self._sharpening = fit_sharpening(logits, torch.cat(masks), labels, self._learning)

    def _mark(self, logits: Tensor, labels: Tensor) -> float:
        """The task's headline metric, such as the accuracy."""
        return self._task.accuracy(labels.numpy(), self._task.link(logits.numpy()))

    def _tempered_loss(self, val: Batch) -> Tensor:
        """The label's cross-entropy at its best temperature."""
        logits = self.uncorrected_logits(val.h)
        temperature = fit_temperature(logits, val.labels, self._learning)
        return self._learning.surprisal(logits / temperature, val.labels)
