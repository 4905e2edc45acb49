"""Stage 1: every family that has epochs trains a few steps on the device."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.gpu_check.data import COLUMNS, RULES, colours
from benchmarks.gpu_check.stages import Failed, Setting, describe
from conceptserve_train import TrainConfig, train
from conceptserve_train._families._registry import FAMILIES

PRECISIONS = ("fp32", "bf16")
_TINY_BACKBONE = {"backbone": "timm/test_resnet", "pretrained": False, "image_size": 32}


def check(setting: Setting) -> None:
    # Pictures, since bf16 is for their backbones alone.
    pictures = colours(setting.scratch / "small", 64, side=32)
    table = colours(setting.scratch / "table", 64)
    failed = []
    print("| family | loss in fp32 | in bf16 |\n|---|---|---|")
    for name, family in FAMILIES.items():
        data, inputs = pictures, _TINY_BACKBONE
        if family._concepts_from == {"phrase"}:
            continue  # Only its frozen backbones run on the device, and it needs a download.
        if "discovery" in family._concepts_from:
            inputs = inputs | {"discover": 2}
        if name == "logic":
            if not find_spec("pysdd"):
                print(f"| {name} | not run: PySDD is not installed | |")
                continue
            inputs = inputs | {"options": {"rules": RULES}}
        if family.reads_columns:
            data, inputs = table, {"features": COLUMNS}
        cells = []
        for precision in PRECISIONS:
            try:
                loss = _loss_after_training(
                    data, setting, family=name, precision=precision, **inputs
                )
                cells.append(f"{loss:.3g}")
            except Exception as error:
                cells.append(describe(error))
                failed.append(f"{name} in {precision}")
        print(f"| {' | '.join([name, *cells])} |", flush=True)
    if failed:
        raise Failed(f"{', '.join(failed)} did not train.")


def _loss_after_training(data: Path, setting: Setting, **choices: Any) -> float:
    config = TrainConfig(accelerator=setting.device, epochs=1, batch_size=16, **choices)
    run = train(data, setting.scratch / "family", config, overwrite=True)
    loss: float = run.metrics["epochs"][-1]["val_loss"]
    if not math.isfinite(loss):
        raise ArithmeticError(f"the validation loss is {loss}")
    return loss
