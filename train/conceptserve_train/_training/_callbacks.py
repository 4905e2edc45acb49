"""Reports progress, and saves what a resumed run needs."""

import logging
import math
import sys
import time
from pathlib import Path
from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from conceptserve_runtime._common import ProgressBar
from ._module import Learner

_log = logging.getLogger(__name__)
# Quick epochs would otherwise spend most of their time writing.
_SECONDS_BETWEEN_CHECKPOINTS = 5


class Report(Callback):
    """A bar for each epoch, and a line with its figures."""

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
            _log.info(
                "Epoch %(epoch)d: training loss %(train_loss).4f, validation loss %(val_loss).4f, "
                "validation accuracy %(val_accuracy).4f",
                cast(Learner, module).history[-1],
            )

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._close()

    def _close(self) -> None:
        if self._bar:
            self._bar.__exit__()
        self._bar = None


class SaveCheckpoint(Callback):
    """Saves after the first epoch, the last, and others when a few seconds have passed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved_at = -math.inf

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        is_due = time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS
        if trainer.strategy.broadcast(is_last or is_due):
            staged = self._path.with_suffix(".partial")
            trainer.save_checkpoint(staged, weights_only=False)
            if trainer.is_global_zero:
                staged.replace(self._path)
            self._saved_at = time.monotonic()
