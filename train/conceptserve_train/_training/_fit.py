"""Runs Lightning's loop on the chosen devices, from the checkpoint if there is one."""

import logging
import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import nn
from torch.multiprocessing.spawn import ProcessRaisedException
from torch.utils.data import DataLoader, DistributedSampler

from conceptserve_runtime._common import ConceptError, DeviceError, PreconditionError, usable_cpus
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Item, Samples, collate
from ._module import ProgressReport, SaveCheckpoint, TrainingModule

_log = logging.getLogger(__name__)
_REMOTE_ERROR = re.compile(r"conceptserve_runtime\.[\w.]*_errors\.\w+: (.+)\s*\Z")


def choose_device(config: TrainConfig) -> torch.device:
    """Chooses CUDA if it is wanted and there. Raises if there are fewer GPUs than `devices`."""
    gpus = 0 if config.accelerator == "cpu" else torch.cuda.device_count()
    if (gpus or config.accelerator == "cuda") and gpus < config.devices:
        raise DeviceError(f"Training needs {config.devices} GPU(s), and PyTorch finds {gpus}.")
    return torch.device("cuda" if gpus else "cpu")


def uses_bf16(config: TrainConfig, device: torch.device, backbone: nn.Module) -> bool:
    """Whether to train in bf16. "auto" needs the instructions: emulation is far slower."""
    if config.precision != "auto":
        return config.precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # On a CPU, the gradient of a MobileNet's depthwise convolutions takes twice as long in bf16.
    layers = (each for each in backbone.modules() if isinstance(each, nn.Conv2d))
    if any(1 < layer.groups == layer.in_channels for layer in layers):
        return False
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def fit(
    module: TrainingModule, train: Samples, val: Samples, checkpoint: Path, logger: Logger | None
) -> list[dict[str, float]]:
    """Trains or resumes, leaves the kept weights in `module`, and returns each epoch's figures."""
    if checkpoint.exists():
        module.on_load_checkpoint(_read_checkpoint(checkpoint))
        _log.info("Resuming after epoch %d.", len(module.history))
    if len(module.history) < (module.config.epochs or 1) and not module.out_of_patience():
        with _quiet_lightning():
            _run_trainer(module, train, val, checkpoint, logger)
        # Through the file, because under DDP other processes did the training.
        module.on_load_checkpoint(_read_checkpoint(checkpoint))
    module.cpu().load_state_dict(module.kept_weights)
    return module.history


@contextmanager
def _ordinary_errors(trainer: Trainer) -> Iterator[None]:
    """Undoes what Lightning's `fit` does to errors and signals."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (ConceptError, ProcessRaisedException) as error:
        # From another process, an error arrives as the text of its traceback.
        if remote := _REMOTE_ERROR.search(str(error)):
            raise PreconditionError(remote[1], reason="TRAINING_FAILED") from error
        raise
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit:
        if not trainer.interrupted:
            raise
        raise KeyboardInterrupt from None
    finally:
        if on_interrupt and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)


def _run_trainer(
    module: TrainingModule, train: Samples, val: Samples, checkpoint: Path, logger: Logger | None
) -> None:
    config = module.config
    device = choose_device(config)
    # Spawned, so that what comes before and after training runs once, in the caller's process.
    ddp = DDPStrategy(start_method="spawn", find_unused_parameters=True)
    trainer = Trainer(
        accelerator=device.type,
        devices=config.devices,
        strategy=ddp if config.devices > 1 else "auto",
        plugins=[LightningEnvironment()],
        max_epochs=config.epochs or 1,
        callbacks=[ProgressReport(), SaveCheckpoint(checkpoint)],
        default_root_dir=checkpoint.parent,
        logger=logger or False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    if config.devices > 1:
        _log.info("Training with DDP on %d %s processes.", config.devices, device.type.upper())
    # On a CPU, loader processes would take their cores from the training itself.
    workers = min(8, usable_cpus() // config.devices - 1) if device.type == "cuda" else 0
    # Under DDP, Lightning shards these; alone, this sampler gives each epoch a seeded order.
    order: DistributedSampler[Item] = DistributedSampler(train, 1, 0, seed=config.seed)
    batch_size = min(config.batch_size, max(1, len(train) // config.devices))
    batches = DataLoader(
        train,
        batch_size,
        sampler=order if config.devices == 1 else None,
        shuffle=config.devices > 1,
        num_workers=workers,
        collate_fn=collate,
        # Batch norm cannot train on a last batch of one.
        drop_last=True,
        # Or starting an epoch draws from the global one, though not in a resumed run's first.
        # A generator cannot be sent to a DDP process.
        generator=torch.Generator().manual_seed(config.seed) if config.devices == 1 else None,
    )
    val_batches = DataLoader(val, config.batch_size, num_workers=workers, collate_fn=collate)
    resumed = checkpoint if checkpoint.exists() else None
    with _ordinary_errors(trainer):
        trainer.fit(module.train(), batches, val_batches, ckpt_path=resumed, weights_only=True)


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # pickle's and zip's errors share no base class.
        raise PreconditionError(
            f"{path} is damaged, so the run cannot resume. Delete that file to start again.",
            reason="RUN_DAMAGED",
        ) from error
    return checkpoint


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides Lightning's tips and its advice on choices that are deliberate here."""
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module=r"lightning\.")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
