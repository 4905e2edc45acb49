"""The LightningModule that trains any family, and its callbacks."""

import logging
import math
import sys
import time
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from conceptserve_runtime._common import PreconditionError, ProgressBar
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Growth, Item
from conceptserve_train._families import CMR, Batch, Family, Logic, Objective
from ._distillation import DistillationLoss

_GRADIENT_NORM_LIMIT = 100.0
_FAST_FACTOR = 20
_log = logging.getLogger(__name__)
# Quick epochs would otherwise spend most of their time writing.
_SECONDS_BETWEEN_CHECKPOINTS = 5


class TrainingModule(LightningModule):
    """Trains `backbone` and `family`, and remembers each epoch's figures and the best weights.

    Dropout leaves the `spared` last features alone. `draws` changes a training batch's concepts,
    and `growth` the size of its pictures. A student also learns by `distillation`.
    """

    def __init__(
        self,
        backbone: nn.Module,
        family: Family,
        objective: Objective,
        config: TrainConfig,
        bf16: bool,
        spared: int = 0,
        draws: nn.Module | None = None,
        growth: Growth | None = None,
        distillation: DistillationLoss | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.family, self.objective = backbone, family, objective
        self.config, self.bf16, self.spared = config, bf16, spared
        self.draws = draws or nn.Identity()
        self.growth, self.distillation = growth, distillation
        self.history: list[dict[str, float]] = []
        self.kept_weights: dict[str, Tensor] = {}
        self._sums: dict[str, Tensor] = {}
        self._answers: list[tuple[Tensor, Tensor]] = []

    def on_train_epoch_start(self) -> None:
        # A seed for each epoch lets a resumed run draw what an uninterrupted one would have.
        torch.manual_seed(hash((self.config.seed, self.current_epoch, self.global_rank)))
        names = ("train_loss", "val_loss", "val_accuracy")
        self._sums = {name: torch.zeros(2, device=self.device) for name in names}
        if self.growth:
            self.growth.hold_first_layers(self.backbone, self.current_epoch)
        if isinstance(self.family, Logic):
            self.family.progress = self.current_epoch / (self.config.epochs or 1)
        if isinstance(self.family, CMR) and self._is_reset_due(self.family.options.selector_resets):
            seed = self.config.seed + self.current_epoch
            self.family.reset_selector(self.trainer.optimizers[0], seed)

    def on_train_end(self) -> None:
        if self.growth:
            self.growth.hold_first_layers(self.backbone, None)

    def training_step(self, item: Item) -> Tensor:
        batch = self._batch(item)
        loss = self.family.loss(batch, self.objective)
        if self.distillation:
            loss = loss + self.distillation(self.family, batch, *item[3:])
        self._add("train_loss", loss, batch)
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        nn.utils.clip_grad_norm_(self.parameters(), _GRADIENT_NORM_LIMIT, foreach=True)

    def validation_step(self, item: Item) -> None:
        batch = self._batch(item)
        self._add("val_loss", self.family.loss(batch, self.objective), batch)
        self._answers.append((self.family.uncorrected_logits(batch.h), batch.labels))

    def on_validation_epoch_end(self) -> None:
        """Records the epoch's figures, keeps its weights if they are best, and may stop."""
        logits, labels = (torch.cat(parts).cpu() for parts in zip(*self._answers, strict=True))
        self._answers.clear()
        self._sums["val_accuracy"][0] = self.family._mark(logits, labels) * len(labels)
        self._sums["val_accuracy"][1] = len(labels)
        figures: dict[str, float] = {"epoch": self.current_epoch + 1}
        for name, sums in self._sums.items():
            total, count = self.trainer.strategy.reduce(sums, reduce_op="sum").tolist()
            figures[name] = total / count
        if not math.isfinite(figures["train_loss"]):
            raise PreconditionError(
                f"Training diverged in epoch {figures['epoch']}. Lower the learning rate.",
                reason="TRAINING_DIVERGED",
            )
        self.history.append(figures)
        self.log("train_loss", figures["train_loss"], reduce_fx="max", sync_dist=True, logger=False)
        if self.logger:
            self.logger.log_metrics(figures, step=len(self.history))

        if self.config.keep == "last" or not self._epochs_since_best():
            self.kept_weights = {k: v.to("cpu", copy=True) for k, v in self.state_dict().items()}
        self.trainer.should_stop |= self.out_of_patience()

    def out_of_patience(self) -> bool:
        """Whether early stopping ends the run."""
        return self._epochs_since_best() >= (self.config.patience or math.inf)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate, decay = self.config.learning_rate, self.config.weight_decay
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Only then a group of its own, so that other runs resume from their checkpoints.
        slow = self.config.backbone_learning_rate
        of_backbone = {*self.backbone.parameters()} if slow else set()
        own = [p for p in parameters if p in of_backbone]
        parameters = [p for p in parameters if p not in of_backbone]
        apart: list[dict[str, Any]] = [{"params": own, "lr": slow}] if own else []
        schedules = torch.optim.lr_scheduler
        if self.config.optimizer == "sgd":
            sgd = torch.optim.SGD(
                [{"params": parameters}, *apart], rate, momentum=0.9, weight_decay=decay
            )
            plateau = schedules.ReduceLROnPlateau(sgd, patience=10, min_lr=1e-5)
            return {
                "optimizer": sgd,
                "lr_scheduler": {"scheduler": plateau, "monitor": "train_loss"},
            }
        fast = [
            p for name in self.family.fast_learners for p in getattr(self.family, name).parameters()
        ]
        rest = [p for p in parameters if not any(p is other for other in fast)]
        groups: list[dict[str, Any]] = [
            {"params": rest},
            {"params": fast, "weight_decay": decay / _FAST_FACTOR},
            *apart,
        ]
        adamw = torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)
        # OneCycleLR divides by zero when its warm-up is exactly one step long.
        steps = max(int(self.trainer.estimated_stepping_batches), 5)
        cycle = schedules.OneCycleLR(
            adamw,
            [rate, _FAST_FACTOR * rate, *(group["lr"] for group in apart)],
            total_steps=steps,
            pct_start=0.25,
        )
        return {"optimizer": adamw, "lr_scheduler": {"scheduler": cycle, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(history=self.history, kept_weights=self.kept_weights)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.kept_weights = checkpoint["history"], checkpoint["kept_weights"]

    def _batch(self, item: Item) -> Batch:
        inputs, concepts, labels, *_ = item
        if self.growth:
            inputs = self.growth.shrink(inputs, self.current_epoch, at_random=self.training)
        # Only the backbone: the gate and the losses need float32's precision.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            h = self.backbone(inputs)
        h, spared = h.float().tensor_split([h.shape[1] - self.spared], dim=1)
        h = nn.functional.dropout(h, self.config.feature_dropout or 0, self.training)
        concepts = self.draws(concepts) if self.training else concepts
        return Batch.of(torch.cat([h, spared], dim=1), concepts, labels)

    def _add(self, name: str, mean: Tensor, batch: Batch) -> None:
        self._sums[name][0] += mean.detach() * len(batch.labels)
        self._sums[name][1] += len(batch.labels)

    def _is_reset_due(self, resets: int) -> bool:
        """Spreads them over the start of the run, closely enough that patience outlasts each."""
        patience = self.config.patience or math.inf
        gap = max(1, int(min((self.config.epochs or 1) / (resets + 3), patience / 2)))
        last = min(gap * resets, (self.config.epochs or 1) // 2)
        is_new = not (self.config.start_from or self.config.teacher)
        return is_new and self.current_epoch in range(gap, last + 1, gap)

    def _epochs_since_best(self) -> int:
        """Counts only epochs at the full size, at which the model is served."""
        early = self.growth.early_epochs if self.growth else 0
        losses = [epoch["val_loss"] for epoch in self.history[early:]]
        return len(losses) - 1 - losses.index(min(losses)) if losses else 0


class ProgressReport(Callback):
    """Shows a bar for each epoch, and logs a line with its figures."""

    def __init__(self) -> None:
        self._bar: ProgressBar | None = None
        self._level = _log.getEffectiveLevel()

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.world_size > 1 and not _log.hasHandlers():
            # A DDP process starts without its parent's logging.
            _log.addHandler(logging.StreamHandler(sys.stderr))
            _log.setLevel(self._level)

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            title = f"Epoch {trainer.current_epoch + 1} of {trainer.max_epochs}"
            self._bar = ProgressBar(title, int(trainer.num_training_batches)).__enter__()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self._bar:
            self._bar.advance()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._close()
        if trainer.is_global_zero:
            training = cast(TrainingModule, module)
            _log.info(
                "Epoch %(epoch)d: training loss %(train_loss).4f, validation loss %(val_loss).4f, "
                "validation %(metric)s %(val_accuracy).4f",
                {**training.history[-1], "metric": training.family._task.metric},
            )

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._close()

    def _close(self) -> None:
        if self._bar:
            self._bar.__exit__()
        self._bar = None


class SaveCheckpoint(Callback):
    """Saves what a resumed run needs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved_at = -math.inf

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Saves after the first epoch, the last, and others when a few seconds have passed."""
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        is_due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        if trainer.strategy.broadcast(is_last or is_due):
            staged = self._path.with_suffix(".partial")
            trainer.save_checkpoint(staged, weights_only=False)
            if trainer.is_global_zero:
                staged.replace(self._path)
            self._saved_at = time.monotonic()
