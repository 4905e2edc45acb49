"""A small trained table model for each task, and one with measured concepts."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.once import built_once
from tests.support.training import _split, _write

KINDS = ("grade", "number", "multi-label", "measured")
FEATURES = ("x0", "x1", "x2")
ROW = {"x0": 0.9, "x1": 0.1, "x2": 0.3}
GRADES = ("2", "3", "4a", "4b", "10")
FINDINGS = ("cyst", "mass", "scar")
RANGES = "feature,min,max,unit\npressure,0,300,mmHg\n"


class TaskModel(NamedTuple):
    bundle: Path
    data: Path
    run: Path
    row: dict


def task_folder(folder, kind, rows=1500):
    """The concepts `big`, `dark` and `pressure` decide the label; the features only hint at them.

    `pressure` is measured for the kinds "number" and "measured", and else is `high` or not.
    """
    random, records = np.random.default_rng(0), []
    for row in range(rows):
        (big, dark), pressure = random.integers(0, 2, 2), round(random.normal(120, 20))
        seen = np.array([big, dark, (pressure - 120) / 20]) + random.normal(0, [0.35, 0.35, 0.8])
        high = int(pressure > 120)
        label = {
            "grade": GRADES[2 * big + dark + high],
            "number": round(10 + 4 * big + (pressure - 120) / 10 + random.normal(0, 0.5), 2),
            "multi-label": ";&"[row % 2].join(np.compress([big, dark, high and big], FINDINGS)),
            "measured": "ill" if pressure + 20 * big > 135 else "well",
        }[kind]
        third = {"pressure": pressure} if kind in ("number", "measured") else {"high": high}
        record = {"label": label, "split": _split(row), "big": big, "dark": dark, **third}
        records.append(record | dict(zip(FEATURES, seen.round(3), strict=True)))
    return _write(folder, records)


def task_config(kind, **settings):
    from conceptserve_train import TrainConfig

    measured = ("pressure",) if kind in ("number", "measured") else ()
    task = "class" if kind == "measured" else kind
    usual = {"epochs": 10, "hidden_layers": (32,), "learning_rate": 0.01, "batch_size": 64}
    return TrainConfig(task=task, measured=measured, features=FEATURES, **usual | settings)


def task_bundle(kind):
    """A MixCEM whose name is `kind`. A measured `pressure` is in mmHg, from 0 to 300."""

    def build(folder):
        from conceptserve_export import export
        from conceptserve_train import train

        (ranges := folder / "ranges.csv").write_text(RANGES)
        config = task_config(kind, ranges=ranges if task_config(kind).measured else None)
        export(train(task_folder(folder / "data", kind), folder / "run", config), folder / kind)

    folder = built_once(f"task-{kind}", build)
    return TaskModel(folder / kind, folder / "data", folder / "run", dict(ROW))
