"""From a data folder and a list of families to a report."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from conceptserve_evaluate._answers import Condition, Reader
from conceptserve_runtime._common import InvalidInputError, replace_file
from conceptserve_train import TrainConfig
from conceptserve_train._training import Source
from ._bench import Bench
from ._contenders import BLACK_BOX, DEFAULT_FAMILIES, contenders, searched_values
from ._page import render_report
from ._results import Comparison, Entry, Trial
from ._trial import run_trial
from ._workshop import Workshop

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
    """Writes the report to `out`, and its figures beside it as JSON.

    `families` may map each name to the settings in which it differs from `config`. The runs and
    bundles go in `work`, and a second call reuses them.
    """
    folder, report, base = Path(data), report_path(Path(out)), config or TrainConfig()
    if seeds < 1:
        raise InvalidInputError(f"There must be at least one seed, not {seeds}.")
    entrants = contenders(families, base)
    conditions = _conditions(folder, base, split, shifts, limit)
    workshop = Workshop(folder, Path(work) if work else report.with_name(f"{report.stem}-models"))
    bench, entries = Bench(folder), []

    for contender in entrants:
        chosen = workshop.choose(contender)
        trials: list[Trial] = []
        for seed in range(chosen.seed, chosen.seed + seeds):
            _log.info("%s, seed %d", contender.name, seed)
            name = f"{contender.name}-{seed}"
            model = bench.load(workshop.bundle(name, chosen.model_copy(update={"seed": seed})))
            if model.engine.manifest.concepts != conditions[0].samples.schema.concepts:
                raise InvalidInputError(f"{name} must have the same concepts as the others.")
            encoded = {condition.name: bench.encode(model, condition) for condition in conditions}
            trials.append(run_trial(model.engine, encoded, seed, with_map=not trials))
        settings = searched_values(chosen, contender.searched)
        entries.append(Entry(contender.name, contender.name != BLACK_BOX, settings, trials))

    names = [condition.name for condition in conditions]
    comparison = Comparison(folder.resolve().name, split, base.freeze_backbone, names, entries)
    figures = json.dumps(asdict(comparison), allow_nan=False)
    replace_file(report.with_suffix(".json"), figures.encode())
    replace_file(report, render_report(comparison).encode())
    return comparison


def report_path(out: Path) -> Path:
    """`out` is the report, or the folder for it."""
    return out if out.suffix.lower() in (".html", ".htm") else out / "report.html"


def _conditions(
    folder: Path, config: TrainConfig, split: str, shifts: Sequence[str] | None, limit: int | None
) -> list[Condition]:
    """Read first, so that a wrong shift or an empty split is found before hours of training."""
    source = Source.open(folder, config)
    read = Reader(source.schema, source.feature_names, allow_missing=True, encoding=config.encoding)
    clean = Condition.clean(read, folder, split, limit)
    if shifts is None:
        shifts = [] if source.feature_names else [_DEFAULT_SHIFT]
    conditions = [clean, *(clean.shifted(shift, split, limit) for shift in shifts)]
    if source.feature_names:
        for condition in conditions:
            next(condition.batches(None))
    return conditions
