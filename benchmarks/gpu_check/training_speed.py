"""Stage 3: how fast the device fine-tunes a ResNet-18, beside the CPU."""

import logging
from pathlib import Path

from benchmarks.gpu_check.data import colours
from benchmarks.gpu_check.stages import Failed, Setting
from conceptserve_train import TrainConfig, train

_SIDE, _EPOCHS = 128, 3
# Enough for an epoch to outlast its checkpoint, and few enough for a small CPU.
_ROWS = {"cpu": 256, "cuda": 2048}


class _EpochEnds(logging.Handler):
    """Notes when each epoch is reported, which is after its validation."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.times.append(record.created)


def check(setting: Setting) -> None:
    folders = {
        device: colours(setting.scratch / f"timed-{device}", _ROWS[device], side=_SIDE)
        for device in {"cpu", setting.device}
    }
    print("| device | precision | images a second |\n|---|---|---|")
    rates = []
    for device, precision in [("cpu", "fp32"), (setting.device, "fp32"), (setting.device, "auto")]:
        config = TrainConfig(
            accelerator=device,
            precision=precision,
            pretrained=False,
            image_size=_SIDE,
            epochs=_EPOCHS,
        )
        rates.append(
            _ROWS[device] / _epoch_seconds(folders[device], setting.scratch / "timed", config)
        )
        print(f"| {device} | {precision} | {rates[-1]:.0f} |", flush=True)
    if not setting.rehearsal and max(rates[1:]) <= rates[0]:
        raise Failed("the GPU trains no faster than the CPU.")


def _epoch_seconds(data: Path, out: Path, config: TrainConfig) -> float:
    """With loading, validation and checkpoints. The first epoch, which warms up, is left out."""
    log, ends = logging.getLogger("conceptserve_train._training._module"), _EpochEnds()
    log.setLevel(logging.INFO)
    log.addHandler(ends)
    try:
        train(data, out, config, overwrite=True)
    finally:
        log.removeHandler(ends)
    return (ends.times[-1] - ends.times[0]) / (len(ends.times) - 1)
