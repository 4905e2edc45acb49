"""From labelled data to a finished run."""

import logging
import os
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples, embed, embed_cached
from conceptserve_train._families import Batch, Fitted, Objective
from conceptserve_train._runs import (
    CHECKPOINT_FILE,
    WEIGHTS_FILE,
    Run,
    begun_run,
    finish_run,
    load_run,
    open_for_training,
)
from ._fit import choose_device, fit, uses_bf16
from ._module import Learner
from ._plan import Plan, plan_run
from ._source import Data
from ._validation import validation_figures

_log = logging.getLogger(__name__)
# The paper's random crop is cut from a picture larger than the network's input.
_PAPER_CROP_MARGIN = 1.5


def train(
    data: Data,
    out: str | os.PathLike[str],
    config: TrainConfig | None = None,
    *,
    backbone: nn.Module | None = None,
    overwrite: bool = False,
) -> Run:
    """Trains a model on a data folder or on your `Datasets`, and writes the run to `out`.

    `backbone` is your own module in place of `config.backbone`: from float [N, 3, H, W] in [0, 1],
    or from standardised table rows [N, F], to features [N, width]. Called again with the same
    settings and data, this resumes an unfinished run, and returns a finished one as it is.
    """
    started, folder = time.monotonic(), Path(out)
    device = choose_device(config := config or TrainConfig())
    plan = plan_run(data, config, backbone, None if overwrite else begun_run(folder))
    open_for_training(folder, plan.record, overwrite=overwrite)
    datasets = data if isinstance(data, Datasets) else None
    if not plan.record.digests:
        _log.warning(
            "%s does not record its inputs or its validation rows, so a change in them cannot be "
            "seen. If they have changed, train again with --overwrite.",
            folder,
        )
    if (folder / WEIGHTS_FILE).exists():
        _log.info("%s is already trained with these settings; --overwrite trains again.", folder)
        return replace(load_run(folder, backbone=backbone), _datasets=datasets)

    task = plan.record.task
    _log.info(
        "Training %s on %s: %d training and %d validation samples, %d classes, %d concepts.",
        *(config.family, device, len(plan.train), len(plan.val)),
        *(len(task.classes), len(task.concepts)),
    )
    objective = Objective(config, plan.train.concepts, plan.train.labels, len(task.classes))
    learn = _learn_frozen if config.freeze_backbone else _learn_end_to_end
    history, fitted = learn(plan, objective, device, folder / CHECKPOINT_FILE)

    family = plan.network.eval().family
    torch.manual_seed(config.seed)
    family.finish(fitted)
    if family.eval().options.calibrate:
        family.calibrate(fitted.val)
    metrics: dict[str, Any] = {
        "validation": validation_figures(family, fitted.val),
        "seconds": round(time.monotonic() - started, 1),
        "epochs": history,
    }
    finish_run(folder, plan.network, metrics)
    return Run(folder, metrics, plan.record, plan.network, datasets)


def _learn_end_to_end(
    plan: Plan, objective: Objective, device: torch.device, checkpoint: Path
) -> tuple[list[dict[str, float]], Fitted]:
    config, network, samples = plan.record.config, plan.network, plan.train
    if size := plan.record.preprocessing:
        network.backbone.to(memory_format=torch.channels_last)
        if config.augment == "paper":
            side = round(max(size.height, size.width) * _PAPER_CROP_MARGIN)
            samples = plan.source.samples("train", size.stretched_to(side))
        samples = samples.augmented(config.augment, size)

    bf16 = size is not None and uses_bf16(config, device)
    learner = Learner(network.backbone, network.family, objective, config, bf16)
    history = fit(learner, samples, plan.val, config.epochs or 1, checkpoint)

    def final(split: Samples) -> Batch:
        return _batch(embed(network.backbone, split, device), split)

    return history, Fitted(cache(lambda: final(plan.train)), final(plan.val), objective)


def _learn_frozen(
    plan: Plan, objective: Objective, device: torch.device, checkpoint: Path
) -> tuple[list[dict[str, float]], Fitted]:
    config, network, size = plan.record.config, plan.network, plan.record.preprocessing
    train_h = embed_cached(network.backbone, plan.train, size, device)
    val_h = embed_cached(network.backbone, plan.val, size, device)
    network.neck.fit(train_h, per_column=False)
    train_h, val_h = network.neck(train_h), network.neck(val_h)

    learner = Learner(nn.Identity(), network.family, objective, config, bf16=False)
    train_samples, val_samples = plan.train.with_inputs(train_h), plan.val.with_inputs(val_h)
    history = fit(learner, train_samples, val_samples, config.epochs or 1, checkpoint)
    return history, Fitted(lambda: _batch(train_h, plan.train), _batch(val_h, plan.val), objective)


def _batch(h: Tensor, samples: Samples) -> Batch:
    return Batch.of(h, samples.concepts, samples.labels)
