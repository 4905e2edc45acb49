"""Compares families: settles their settings, trains and exports them, and writes a report."""

import itertools
import json
import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import nn

from conceptserve_dataio import read_data_for
from conceptserve_evaluate._answers import EvalSet
from conceptserve_export._bundling import AskedPrecision, export_run
from conceptserve_export._graphs import Backbone
from conceptserve_runtime._bundle import MANIFEST_FILE, Manifest
from conceptserve_runtime._common import InvalidInputError, describe_invalid, quoted, replace_file
from conceptserve_runtime._decision import TASKS
from conceptserve_train import Run, TrainConfig, train
from conceptserve_train._data import Samples
from conceptserve_train._families import family_options, require_support
from conceptserve_train._runs import WEIGHTS_FILE
from conceptserve_train._training import (
    TrainingData,
    load_teacher,
    student_config,
    with_concept_source,
)
from ._measuring import CachedEncoder, measure_costs, measure_seed
from ._recommendation import recommend
from ._report import render_report
from ._results import Comparison, FamilyResult, SeedResult

_log = logging.getLogger(__name__)
_DEFAULT_SHIFT = "salt-pepper:0.1"
BLACK_BOX = "black-box"
DEFAULT_FAMILIES = ("cbm", "cem", "mixcem", BLACK_BOX)
_OF_THE_MACHINE = {"seed", "accelerator", "devices", "precision", "logger"}

_PRESETS: dict[str, dict[str, Any]] = {
    # As in the MixCEM paper: a hybrid CBM that is never told what its concepts mean.
    BLACK_BOX: {"family": "hybrid-cbm", "options": {"concept_weight": 0, "extra_units": 200}},
    "cbm-sequential": {"family": "cbm", "options": {"training": "sequential"}},
    "cbm-independent": {"family": "cbm", "options": {"training": "independent"}},
    "cbm-logit": {"family": "cbm", "options": {"bottleneck": "logit"}},
}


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
    search: Mapping[str, list[Any]] | None = None,
    precision: AskedPrecision = "fp32",
) -> Comparison:
    """Trains and measures each family, and writes the report to `out` with its JSON beside it.

    `families` may map each name to the settings in which it differs from `config`. `search` lists
    values of some settings, among which validation chooses for every family alike. The runs and
    bundles, which are in `precision`, go in `work`, and a second call reuses them.
    """
    folder, report, base = Path(data), report_path(Path(out)), config or TrainConfig()
    if seeds < 1:
        raise InvalidInputError(f"There must be at least one seed, not {seeds}.")
    overrides = families if isinstance(families, Mapping) else {name: {} for name in families}
    if not overrides:
        raise _invalid("Name at least one family to compare.")
    if base.concept_texts or base.discover:
        raise _invalid(
            "`compare` measures corrections, which need concept labels. With phrases or discovery, "
            "train each family: `train` compares it with random concepts."
        )
    # Every name and setting is checked before anything is trained.
    specs = [_model_spec(name, own, base, search or {}) for name, own in overrides.items()]
    eval_sets = cache(partial(_eval_sets, folder, base, split, shifts, limit))
    TASKS[base.task].require_one_class("`compare`", "Train each family, and `diff` the bundles.")
    conditions = eval_sets(stable_splits=True)
    for spec in specs:
        require_support(spec.candidates[0].family, conditions[0].samples.schema)
    kept_in = Path(work) if work else report.with_name(f"{report.stem}-models")
    store, encoder = ModelStore(folder, kept_in, precision), CachedEncoder(folder)
    entries, first_bundles = [], []

    for spec in specs:
        chosen = store.choose(spec)
        trials: list[SeedResult] = []
        for seed in range(chosen.seed, chosen.seed + seeds):
            _log.info("%s, seed %d", spec.name, seed)
            name = f"{spec.name}-{seed}"
            bundle = store.bundle(name, chosen.model_copy(update={"seed": seed}))
            first_bundles += [] if trials else [bundle]
            model = encoder.load(bundle)
            if model.engine.manifest.concepts != conditions[0].samples.schema.concepts:
                raise InvalidInputError(f"{name} must have the same concepts as the others.")
            # A run that an earlier release left in `work` keeps its own test rows.
            conditions = eval_sets(stable_splits=model.engine.manifest.stable_splits)
            encoded = {condition.name: encoder.encode(model, condition) for condition in conditions}
            trials.append(measure_seed(model.engine, encoded, seed, with_map=not trials))
        settings = spec.searched_values(chosen)
        entries.append(FamilyResult(spec.name, spec.name != BLACK_BOX, settings, trials))

    costs = measure_costs(first_bundles)
    entries = [replace(entry, cost=cost) for entry, cost in zip(entries, costs, strict=True)]
    names = [condition.name for condition in conditions]
    comparison = Comparison(folder.resolve().name, split, base.freeze_backbone, names, entries)
    comparison = replace(comparison, recommendation=recommend(comparison))
    figures = json.dumps(asdict(comparison), allow_nan=False)
    replace_file(report.with_suffix(".json"), figures.encode())
    replace_file(report, render_report(comparison).encode())
    return comparison


def report_path(out: Path) -> Path:
    """Returns the report's file, where `out` is that file or a folder for it."""
    return out if out.suffix.lower() in (".html", ".htm") else out / "report.html"


def _eval_sets(
    folder: Path,
    config: TrainConfig,
    split: str,
    shifts: Sequence[str] | None,
    limit: int | None,
    *,
    stable_splits: bool,
) -> list[EvalSet]:
    """Reads the clean and shifted sets, so that a mistake shows before hours of training."""
    source = TrainingData.open(folder, config)
    schema, features = source.schema, source.feature_names
    read = partial(
        read_data_for,
        schema=schema,
        feature_names=features,
        input=source.input,
        encoding=config.encoding,
        stable_splits=stable_splits,
    )
    has_pictures = source.input == "image"
    clean = EvalSet.clean(read, folder, split, limit)
    if shifts is None:
        shifts = [_DEFAULT_SHIFT] if has_pictures else []
    conditions = [clean, *(clean.shifted(shift, split, limit) for shift in shifts)]
    for condition in conditions:
        if condition.shift and not has_pictures:
            raise condition.shift.refusal()
    return conditions


@dataclass(frozen=True)
class ModelSpec:
    """One model to compare: its name, and the settings to search among."""

    name: str
    #: One for each combination of the searched values.
    candidates: tuple[TrainConfig, ...]
    searched: tuple[str, ...]

    def searched_values(self, config: TrainConfig) -> dict[str, Any]:
        """The values that a candidate has for the searched settings."""
        options = family_options(config.family, config.options).model_dump(mode="json")
        return {key: options.get(key, getattr(config, key, None)) for key in self.searched}


def _model_spec(
    name: str, overrides: Mapping[str, Any], base: TrainConfig, for_all: Mapping[str, list[Any]]
) -> ModelSpec:
    if not re.fullmatch(r"\w[\w.-]*", name) or not isinstance(overrides, Mapping):
        advice = "use letters, digits and dashes, with a table of settings"
        raise _invalid(f"{quoted(name)} cannot name a model: {advice}.")
    preset = _PRESETS.get(name, {"family": name})
    settings = {**base.model_dump(), **preset, **overrides}
    if "teacher" in overrides:  # Its teacher gives the model, so the shared settings are not its.
        base, preset = TrainConfig(**base.model_dump(include=_OF_THE_MACHINE)), {}
        settings, for_all = {**base.model_dump(exclude_unset=True), **overrides}, {}
    options = {**base.options, **preset.get("options", {}), **overrides.get("options", {})}
    search = settings.pop("search", {})
    if isinstance(search, Mapping):
        # What a preset fixes makes it what it is: a black box has no concept loss.
        shared = {k: v for k, v in for_all.items() if k not in preset.get("options", {})}
        search = {**shared, **search}
    lists = search.values() if isinstance(search, Mapping) else [None]
    if not all(values and isinstance(values, list) for values in lists):
        raise _invalid(f"In `search` of {name!r}, give each setting a list of values.")

    candidates = []
    for values in itertools.product(*search.values()):
        chosen = dict(zip(search, values, strict=True))
        of_training = {key: chosen.pop(key) for key in search if key in TrainConfig.model_fields}
        try:
            config = TrainConfig(**{**settings, **of_training, "options": options | chosen})
        except ValidationError as error:
            raise _invalid(f"A setting of {name!r} is wrong: {describe_invalid(error)}.") from None
        if config.teacher:
            config = student_config(config, load_teacher(config.teacher))
        family_options(with_concept_source(config).family, config.options)
        candidates.append(config)
    return ModelSpec(name, tuple(candidates), tuple(search))


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_SETTING")


class ModelStore:
    """Trains and exports models into `runs/` and `bundles/`, reusing what is already there."""

    def __init__(self, data: Path, folder: Path, precision: AskedPrecision = "fp32") -> None:
        self._data, self._folder, self._precision = data, folder, precision
        self._backbone: Backbone | None = None

    def choose(self, spec: ModelSpec) -> TrainConfig:
        """Picks the candidate with the largest area under its validation curve, as in the paper."""
        if len(spec.candidates) == 1:
            return spec.candidates[0]
        figure = "task_accuracy" if spec.name == BLACK_BOX else "curve_auc"
        scores = []
        for number, config in enumerate(spec.candidates):
            run = self._train(f"search/{spec.name}-{number}", config)
            scores.append(run.metrics["validation"][figure])
            values = spec.searched_values(config)
            _log.info("%s with %s: %s %.4f", spec.name, values, figure, scores[-1])
        best = int(torch.tensor(scores).argmax())
        chosen, runs = spec.candidates[best], self._folder / "runs"
        if not (first := runs / f"{spec.name}-{chosen.seed}").exists():  # It is the same run.
            shutil.copytree(runs / f"search/{spec.name}-{best}", first)
        return chosen

    def bundle(self, name: str, config: TrainConfig) -> Path:
        """The bundle of a model, trained and exported if it is not yet."""
        bundles = "bundles" if self._precision == "fp32" else f"bundles-{self._precision}"
        run, folder = self._train(name, config), self._folder / bundles / name
        written, trained = folder / MANIFEST_FILE, run.path / WEIGHTS_FILE
        if not written.exists() or written.stat().st_mtime_ns <= trained.stat().st_mtime_ns:
            export_run(
                run, folder, name, self._precision, self._data, make_backbone=self._backbone_of
            )
        return folder

    def _backbone_of(
        self, module: nn.Module, manifest: Manifest, train: Samples, *, frozen: bool
    ) -> Backbone:
        if self._backbone is None or not self._backbone.is_of(module, manifest):
            self._backbone = Backbone(module, manifest, train, frozen=frozen)
        return self._backbone

    def _train(self, name: str, config: TrainConfig) -> Run:
        folder = self._folder / "runs" / name
        try:
            return train(self._data, folder, config)
        except InvalidInputError as error:
            if error.reason != "OUTPUT_EXISTS":
                raise
            raise InvalidInputError(
                f"{folder} was trained with other settings or data. Delete it, or choose "
                "another --work folder.",
                reason=error.reason,
            ) from None
