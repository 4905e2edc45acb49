"""Trains a model, from labelled data to a finished run with its validation figures."""

import logging
import math
import os
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from conceptserve_runtime._common import InvalidInputError
from conceptserve_runtime._decision import task_of
from conceptserve_train import _runs
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples, embed, embed_cached
from conceptserve_train._families import Batch, Family, Fitted, Objective
from conceptserve_train._runs import CHECKPOINT_FILE, WEIGHTS_FILE, Run
from ._fit import choose_device, fit, uses_bf16
from ._loggers import close_logger, open_logger
from ._module import TrainingModule
from ._setup import Data, RunSetup, set_up_run

_log = logging.getLogger(__name__)
# The curve is measured at this many shares of corrected groups, in this many random orders.
_SHARES = 8
_ORDERS = 3


def train(
    data: Data,
    out: str | os.PathLike[str],
    config: TrainConfig | None = None,
    *,
    backbone: nn.Module | None = None,
    overwrite: bool = False,
) -> Run:
    """Trains a concept model, and writes the run to a folder.

    Called again with the same settings and data, it resumes an unfinished run, and returns a
    finished one as it is.

    Example:
        ```python
        run = train("data/cells", "runs/cells", TrainConfig(family="cem", epochs=10))
        print(run.metrics["validation"])
        ```

    Args:
        data: A data folder, several of them, or your own `Datasets`. Unless the run continues
            another, the first folder gives the classes and concepts.
        out: The run's folder.
        config: The settings. By default those of `TrainConfig()`.
        backbone: Your own module in place of `config.backbone`: from float [N, 3, H, W] in
            [0, 1], or from standardised table rows [N, F], to features [N, width].
        overwrite: Whether to replace an earlier run in `out`.

    Returns:
        The finished run.

    Raises:
        ConceptError: If the data or a setting is unusable, `out` holds another run, or training
            diverges.
    """
    started, folder = time.monotonic(), Path(out)
    device = choose_device(config := config or TrainConfig())
    if config.start_from and config.start_from.resolve() == folder.resolve():
        raise InvalidInputError(
            f"{folder} is the run to continue from, and is kept as it is. Choose another --out.",
            reason="OUTPUT_EXISTS",
        )
    setup = set_up_run(data, config, backbone, None if overwrite else _runs.started_run(folder))
    config = setup.record.config
    _runs.open_for_training(folder, setup.record, setup.input.files, overwrite=overwrite)
    datasets = data if isinstance(data, Datasets) else None
    if not setup.record.digests:
        _log.warning(
            "%s does not record its inputs or its validation rows, so a change in them cannot be "
            "seen. If they have changed, train again with --overwrite.",
            folder,
        )
    if (folder / WEIGHTS_FILE).exists():
        _log.info("%s is already trained with these settings; --overwrite trains again.", folder)
        return replace(_runs.load_run(folder, backbone=backbone), _datasets=datasets)

    task = setup.record.task
    _log.info(
        "Training %s on %s: %d training and %d validation samples, %s, %d concepts.",
        *(config.family, device, len(setup.train), len(setup.val)),
        *(task_of(task).summary(), len(task.concepts)),
    )
    objective = Objective(config, setup.train.concepts, setup.train.labels, len(task.classes), task)
    run_fit = _fit_frozen if config.freeze_backbone else _fit_end_to_end
    logger = open_logger(config, folder)
    history, fitted = run_fit(setup, objective, device, folder / CHECKPOINT_FILE, logger)

    family = setup.network.eval().family
    torch.manual_seed(config.seed)
    family.finish(fitted)
    if family.eval().options.calibrate:
        family.calibrate(fitted.val)
    metrics: dict[str, Any] = {
        "validation": validation_figures(family, fitted.val),
        "seconds": round(time.monotonic() - started, 1),
        "epochs": history,
    }
    _runs.finish_run(folder, setup.network, metrics)
    if logger:
        final = {f"final_{k}": v for k, v in metrics["validation"].items() if v is not None}
        close_logger(logger, final, len(history))
    return Run(folder, metrics, setup.record, setup.network, setup.input, datasets)


def _fit_end_to_end(
    setup: RunSetup,
    objective: Objective,
    device: torch.device,
    checkpoint: Path,
    logger: Logger | None,
) -> tuple[list[dict[str, float]], Fitted]:
    config, network, reread = (
        setup.record.config,
        setup.network,
        partial(setup.source.samples, "train"),
    )
    samples = setup.recipe.for_training(config, setup.input, network.backbone, setup.train, reread)
    bf16 = setup.recipe.takes_bf16 and uses_bf16(config, device)
    module = TrainingModule(
        network.backbone, network.family, objective, config, bf16, setup.recipe.of_row
    )
    history = fit(module, samples, setup.val, checkpoint, logger)

    def final(split: Samples) -> Batch:
        return Batch.of(embed(network.backbone, split, device), split.concepts, split.labels)

    return history, Fitted(cache(lambda: final(setup.train)), final(setup.val), objective)


def _fit_frozen(
    setup: RunSetup,
    objective: Objective,
    device: torch.device,
    checkpoint: Path,
    logger: Logger | None,
) -> tuple[list[dict[str, float]], Fitted]:
    config, network = setup.record.config, setup.network
    train_h = embed_cached(network.backbone, setup.train, device)
    val_h = embed_cached(network.backbone, setup.val, device)
    if not config.start_from:
        setup.recipe.fit_neck(network.neck, train_h)
    train_h, val_h = network.neck(train_h), network.neck(val_h)

    module = TrainingModule(
        nn.Identity(), network.family, objective, config, bf16=False, spared=setup.recipe.of_row
    )
    train_samples, val_samples = setup.train.with_inputs(train_h), setup.val.with_inputs(val_h)
    history = fit(module, train_samples, val_samples, checkpoint, logger)
    train = Batch.of(train_h, setup.train.concepts, setup.train.labels)
    val = Batch.of(val_h, setup.val.concepts, setup.val.labels)
    return history, Fitted(lambda: train, val, objective)


@torch.no_grad()
def validation_figures(family: Family, val: Batch) -> dict[str, float | None]:
    """Measures a finished model. `curve_auc` is an estimate, good for choosing settings."""
    p, context = family.encode(val.h)
    aucs, is_binary = [], val.known.bool() & ~family._is_measured
    for truth, known, scores in zip(val.concepts.T > 0.5, is_binary.T, p.T, strict=True):
        if truth[known].any() and not truth[known].all():
            aucs.append(roc_auc_score(truth[known], scores[known]))

    def accuracy(mask: Tensor) -> float:
        return family._mark(family.head(p, context, mask, val.concepts)["logits"], val.labels)

    groups, random = len(family.membership), torch.Generator().manual_seed(0)
    orders = torch.rand(_ORDERS, len(p), groups, generator=random).argsort(dim=2)
    steps = torch.linspace(0, groups, _SHARES).round().unique()
    masks = ((orders < step).float() @ family.membership * val.known for step in steps)
    curve = torch.tensor([sum(map(accuracy, mask)) / _ORDERS for mask in masks], dtype=torch.double)
    return {
        "task_accuracy": float(curve[0]),
        "task_accuracy_all_corrected": float(curve[-1]),
        "curve_auc": float(torch.trapezoid(curve, steps.double() / groups)),
        "concept_auc": math.fsum(aucs) / len(aucs) if aucs else None,
    }
