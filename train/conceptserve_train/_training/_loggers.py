"""Lightning's loggers, which send a run's settings and figures to TensorBoard or MLflow."""

import os
from importlib.util import find_spec
from pathlib import Path

from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger

from conceptserve_runtime._common import PreconditionError
from conceptserve_train._config import TrainConfig

_MODULES = {"tensorboard": ("tensorboardX", "tensorboard"), "mlflow": ("mlflow",)}


def open_logger(config: TrainConfig, folder: Path) -> Logger | None:
    """Starts the logger that `config` names, in the run's folder unless MLflow has a server."""
    if not (name := config.logger):
        return None
    if not any(map(find_spec, _MODULES[name])):
        raise PreconditionError(
            f"Logging to {name} needs the `{name}` extra. In conceptserve's folder, run: "
            f"pip install '.[{name}]'",
            reason="EXTRA_MISSING",
        )
    logger: Logger
    if name == "tensorboard":
        logger = TensorBoardLogger(folder, name="", version=name, default_hp_metric=False)
    else:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        local = f"sqlite:///{folder.resolve().as_posix()}/mlflow.db"
        logger = MLFlowLogger(
            os.environ.get("MLFLOW_EXPERIMENT_NAME", "conceptserve"),
            run_name=folder.resolve().name,
            tracking_uri=os.environ.get("MLFLOW_TRACKING_URI", local),
        )
    try:
        logger.log_hyperparams(config.model_dump(mode="json"))
    except Exception as error:  # MLflow's errors cannot be named without importing it.
        raise PreconditionError(
            f"Logging to {name} cannot start: {error}", reason="LOGGER_UNAVAILABLE"
        ) from error
    return logger


def close_logger(logger: Logger, figures: dict[str, float], step: int) -> None:
    """Logs the run's final figures."""
    if isinstance(logger, TensorBoardLogger):
        # Lightning has closed the epochs' file. One opened in the same second would replace it.
        logger.finalize("success")
        logger = TensorBoardLogger(logger.log_dir, name="", version="", filename_suffix=".final")
    logger.log_metrics(figures, step=step)
    logger.finalize("success")
