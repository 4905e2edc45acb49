"""A `probcbm` that detects its mistakes, a `cf-cbm` and a `glancenet`, of one small table."""

import csv
import json
from dataclasses import asdict

from tests.support.once import built_once
from tests.support.training import FEATURES, SHAPES, _write, table_folder

SETTINGS = {"hidden_layers": (32,), "epochs": 10, "batch_size": 64, "learning_rate": 0.02}
OPTIONS = {
    "probcbm": {"class_embedding_size": 8, "samples": 8},
    "cf-cbm": {},
    "glancenet": {},
}


def row_of(big, dark, shape):
    """The features that show these concepts with no noise."""
    seen = [1e5 + 1e4 * big, dark, *(float(shape == each) for each in SHAPES)]
    return dict(zip(FEATURES, seen, strict=True))


def rows_of(folder):
    with (folder / "labels.csv").open() as file:
        return list(csv.DictReader(file))


def _with_a_blind_spot(source, folder):
    """Here what is dark and round has the other size than it seems to have."""
    rows = rows_of(source)
    for row in rows:
        if (row["dark"], row["shape"]) == ("1", "round"):
            row["big"] = 1 - int(row["big"])
            row["label"] = "ab"[row["big"]]
    return _write(folder, rows)


def doubting_models():
    """A folder of `data`, `blind-spot`, `runs`, `bundles`, and export's `mistakes.json`."""

    def build(folder):
        from conceptserve_export import export
        from conceptserve_train import TrainConfig, train

        data = table_folder(folder / "data")
        other = _with_a_blind_spot(data, folder / "blind-spot")
        for family, options in OPTIONS.items():
            config = TrainConfig(family=family, options=options, features=FEATURES, **SETTINGS)
            run = train(data, folder / "runs" / family, config)
            detecting = {"data": other, "detect_mistakes": True} if family == "probcbm" else {}
            if report := export(run, folder / "bundles" / family, **detecting).mistakes:
                said = asdict(report) | {"text": str(report)}
                (folder / "mistakes.json").write_text(json.dumps(said))

    return built_once("doubt", build)
