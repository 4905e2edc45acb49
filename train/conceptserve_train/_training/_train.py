"""Trains a model, from labelled data to a finished run with its validation figures."""

import logging
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from conceptserve_runtime._common import InvalidInputError, keeping_freed_memory
from conceptserve_runtime._decision import task_of
from conceptserve_train import _runs
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets
from conceptserve_train._families import Discovery
from conceptserve_train._runs import CHECKPOINT_FILE, WEIGHTS_FILE, Run
from ._discovery import discover
from ._figures import validation_figures
from ._fit import choose_device
from ._loggers import close_logger, open_logger
from ._network import fit_network
from ._phrases import fit_to_phrases
from ._setup import set_up_run
from ._source import Data

_log = logging.getLogger(__name__)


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
            or distils another, the first folder gives the classes and concepts.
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
    for role, earlier in (("run to continue from", config.start_from), ("teacher", config.teacher)):
        if earlier and earlier.resolve() == folder.resolve():
            raise InvalidInputError(
                f"{folder} is the {role}, and is kept as it is. Choose another --out.",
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
    logger = open_logger(config, folder)
    if config.concept_texts:
        trained = fit_to_phrases(setup, device)
    else:
        method = discover if isinstance(setup.network.family, Discovery) else fit_network
        with keeping_freed_memory():
            trained = method(setup, device, folder / CHECKPOINT_FILE, logger)

    history, fitted, family = trained.history, trained.fitted, setup.network.eval().family
    record = setup.record.model_copy(update={"task": trained.schema or task})
    if family.options.calibrate:
        family.calibrate(fitted.val)
    metrics: dict[str, Any] = {
        "validation": validation_figures(family, fitted.val),
        "seconds": round(time.monotonic() - started, 1),
        "epochs": history,
    }
    if trained.report:
        metrics["without_labels"] = trained.report
    _runs.finish_run(folder, record, setup.network, metrics)
    if logger:
        final = {f"final_{k}": v for k, v in metrics["validation"].items() if v is not None}
        close_logger(logger, final, len(history))
    return Run(folder, metrics, record, setup.network, setup.input, datasets)
