"""Compares families: from a data folder and their names to a report."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from conceptserve_evaluate._answers import DataReader, EvalSet
from conceptserve_runtime._common import InvalidInputError, replace_file
from conceptserve_train import TrainConfig
from conceptserve_train._training import TrainingData
from ._measuring import CachedEncoder, measure_seed
from ._models import BLACK_BOX, DEFAULT_FAMILIES, ModelStore, model_specs, searched_values
from ._report import render_report
from ._results import Comparison, FamilyResult, SeedResult

_log = logging.getLogger(__name__)
_DEFAULT_SHIFT = "salt-pepper:0.1"


def compare(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    config: TrainConfig | None = None,
    *,
    families: Sequence[str] | Mapping[str, Mapping[str, Any]] = DEFAULT_FAMILIES,
    seeds: int = 3,
    shifts: Sequence[str] | None = None,
    split: str = "test",
    limit: int | None = None,
    work: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Trains and measures each family, and writes the report to `out` with its JSON beside it.

    `families` may map each name to the settings in which it differs from `config`. The runs and
    bundles go in `work`, and a second call reuses them.
    """
    folder, report, base = Path(data), report_path(Path(out)), config or TrainConfig()
    if seeds < 1:
        raise InvalidInputError(f"There must be at least one seed, not {seeds}.")
    specs = model_specs(families, base)
    conditions = _eval_sets(folder, base, split, shifts, limit)
    store = ModelStore(folder, Path(work) if work else report.with_name(f"{report.stem}-models"))
    encoder, entries = CachedEncoder(folder), []

    for spec in specs:
        chosen = store.choose(spec)
        trials: list[SeedResult] = []
        for seed in range(chosen.seed, chosen.seed + seeds):
            _log.info("%s, seed %d", spec.name, seed)
            name = f"{spec.name}-{seed}"
            model = encoder.load(store.bundle(name, chosen.model_copy(update={"seed": seed})))
            if model.engine.manifest.concepts != conditions[0].samples.schema.concepts:
                raise InvalidInputError(f"{name} must have the same concepts as the others.")
            encoded = {condition.name: encoder.encode(model, condition) for condition in conditions}
            trials.append(measure_seed(model.engine, encoded, seed, with_map=not trials))
        settings = searched_values(chosen, spec.searched)
        entries.append(FamilyResult(spec.name, spec.name != BLACK_BOX, settings, trials))

    names = [condition.name for condition in conditions]
    comparison = Comparison(folder.resolve().name, split, base.freeze_backbone, names, entries)
    figures = json.dumps(asdict(comparison), allow_nan=False)
    replace_file(report.with_suffix(".json"), figures.encode())
    replace_file(report, render_report(comparison).encode())
    return comparison


def report_path(out: Path) -> Path:
    """Returns the report's file, where `out` is that file or a folder for it."""
    return out if out.suffix.lower() in (".html", ".htm") else out / "report.html"


def _eval_sets(
    folder: Path, config: TrainConfig, split: str, shifts: Sequence[str] | None, limit: int | None
) -> list[EvalSet]:
    """Reads the clean and shifted sets, so that a mistake shows before hours of training."""
    source = TrainingData.open(folder, config)
    read = DataReader(
        source.schema, source.feature_names, allow_missing=True, encoding=config.encoding
    )
    clean = EvalSet.clean(read, folder, split, limit)
    if shifts is None:
        shifts = [] if source.feature_names else [_DEFAULT_SHIFT]
    conditions = [clean, *(clean.shifted(shift, split, limit) for shift in shifts)]
    if source.feature_names:
        for condition in conditions:
            next(condition.batches(None))
    return conditions
