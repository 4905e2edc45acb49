"""Prepares a run: opens its data, settles every open setting, and builds its network."""

import hashlib
import logging
import math
import os
from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, cast

import numpy as np
from lightning import seed_everything
from torch import nn

from conceptserve_dataio import LabelledData, read_data, read_data_for
from conceptserve_dataio._columns import map_in_threads, may_be_deep_file, measure_picture
from conceptserve_dataio._datasets import read_new_cases
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing, SampleRange, Schema
from conceptserve_runtime._common import ConceptError, InvalidInputError, read_file, track
from conceptserve_runtime._inputs import ImageInput, fit_ranges
from conceptserve_train import _data
from conceptserve_train._backbones import (
    ImageBackbone,
    TableBackbone,
    default_image_size,
    load_weights,
)
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Samples
from conceptserve_train._families import family_options, require_support
from conceptserve_train._runs import (
    WEIGHTS_FILE,
    Network,
    Run,
    RunRecord,
    blank_inputs,
    build_backbone,
    build_network,
    load_run,
)
from ._continuing import continued_config, uncalibrate

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Datasets
# Without it, cached features fit the training concepts perfectly, and MixCEM's residuals idle.
_FROZEN_FEATURE_DROPOUT = 0.4
_log = logging.getLogger(__name__)
# The share of the shorter side that ImageNet's usual centre crop keeps.
_CROP_SHARE = 0.875
# Few pictures lie outside the range of this many, and the rest would cost an epoch's reading.
_MOST_MEASURED = 2000


@dataclass(frozen=True)
class TrainingData:
    """Data with a training and a validation split, from folders or a user's Datasets."""

    data: LabelledData | Datasets
    folder: Path | None = None
    #: The folders after the first, read in the names of the first.
    more: dict[Path, LabelledData] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        data: Data,
        config: TrainConfig,
        start: RunRecord | None = None,
        *,
        stable_splits: bool = True,
    ) -> "TrainingData":
        """Opens the data, for the model of `start` if there is one. It reads no image yet."""
        if isinstance(data, Datasets):
            if start and data.schema._plain() != start.task:
                raise InvalidInputError("The Datasets' classes or concepts differ from the run's.")
            if config.task not in ("class", data.schema.task) or config.grades or config.measured:
                raise InvalidInputError(
                    "With Datasets, their `schema` gives the task and the measured concepts.",
                    reason="INVALID_SETTING",
                )
            return cls(data)
        first, *others = folders_of(data)
        read = partial(
            read_new_cases,
            allow_missing=not start or start.allow_missing,
            stable_splits=stable_splits,
            encoding=config.encoding,
        )
        if start:
            labelled = read(first, start.task, start.feature_names)
        else:
            labelled = read_data(
                first,
                concepts=config.concepts,
                features=config.features,
                ignore=config.ignore,
                discover=getattr(family_options(config.family, config.options), "discover", 0),
                encoding=config.encoding,
                stable_splits=stable_splits,
                task=config.task,
                grades=config.grades,
                measured=config.measured,
            )
        more = {f.resolve(): read(f, labelled.schema, labelled.feature_names) for f in others}
        return cls(labelled, first.resolve(), more)

    def as_read_by(self, run: RunRecord) -> "TrainingData":
        """Puts the names in that run's order, which an earlier release may have chosen."""
        ours, theirs = self.schema, run.task
        same = {*ours.classes} == {*theirs.classes} and {*ours.concepts} == {*theirs.concepts}
        if not self.folder or not same or ours == theirs:
            return self
        encoding = run.config.encoding
        return replace(
            self, data=read_data_for(self.folder, theirs, self.feature_names, encoding=encoding)
        )

    @property
    def schema(self) -> Schema:
        """The classes and concepts."""
        return self.data.schema._plain()

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The features' names; none for images."""
        data = self.data
        return _data.feature_names_of(data) if isinstance(data, Datasets) else data.feature_names

    def samples(
        self, split: Literal["train", "val"], preprocessing: Preprocessing | None
    ) -> Samples:
        """One split, with its images brought to `preprocessing`."""
        if isinstance(self.data, Datasets):
            return _data.dataset_samples(getattr(self.data, split), self.schema, preprocessing)
        parts = [self.data.split(split)]
        for more in self.more.values():
            with suppress(ConceptError):  # A handful of new cases need not fill every split.
                parts.append(more.split(split))
        return _data.joined([_data.folder_samples(part, preprocessing) for part in parts])


def folders_of(data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Lists one or more data folders. Raises if one is named twice."""
    folders = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
    if len({folder.resolve() for folder in folders}) < max(len(folders), 1):
        raise InvalidInputError("Give one or more data folders, and each of them once.")
    return folders


@dataclass(frozen=True)
class RunSetup:
    """An untrained network with its data."""

    record: RunRecord
    network: Network
    source: TrainingData
    train: Samples
    val: Samples


def set_up_run(
    data: Data, config: TrainConfig, own_backbone: nn.Module | None, begun: RunRecord | None = None
) -> RunSetup:
    """Sets a run up, raising for any wrong setting or label before time is spent on training.

    A run that was `begun` in format 1 goes on under the rules that it was begun with.
    """
    old = begun if begun and not begun.digests else None
    start = load_run(config.start_from, backbone=own_backbone) if config.start_from else None
    config = continued_config(config, start) if start else config
    options = family_options(config.family, config.options).model_dump(mode="json")
    dropout = config.feature_dropout
    if dropout is None:
        dropout = _FROZEN_FEATURE_DROPOUT if config.freeze_backbone else 0.0
    config = config.model_copy(update={"options": options, "feature_dropout": dropout})
    if Path(config.backbone).is_file():
        update = {"backbone": ImageInput.default_backbone, "weights": Path(config.backbone)}
        config = config.model_copy(update=update)

    start_record = start._record if start else None
    stable_splits = _draws_stable_splits(data, begun or start_record)
    source = TrainingData.open(data, config, start_record, stable_splits=stable_splits)
    source = source.as_read_by(old) if old else source
    features = source.feature_names
    allow_missing = start._record.allow_missing if start else bool(features) and not old
    ranges = start._record.ranges if start else {}
    if config.ranges:
        ranges = _data.read_ranges(
            config.ranges, [*features, *source.schema.measured], config.encoding
        )
    if features and config.freeze_backbone and own_backbone is None:
        raise InvalidInputError(
            "A table's MLP starts from random weights, so it cannot be frozen.",
            reason="INVALID_SETTING",
        )
    require_support(config.family, source.schema)
    seed_everything(config.seed, verbose=False)
    backbone = build_backbone(
        config, len(features), own_backbone, with_weights=not start, allow_missing=allow_missing
    )
    preprocessing = start._record.preprocessing if start else None
    if isinstance(backbone, ImageBackbone) and not start:
        preprocessing = _choose_preprocessing(config, source, backbone)
        if old:
            preprocessing = preprocessing.model_copy(update={"edition": 1, "sample_ranges": None})
    train, val = source.samples("train", preprocessing), source.samples("val", preprocessing)
    if isinstance(backbone, TableBackbone):
        backbone.fit(rows := train.stack(range(len(train))))
        _data.warn_of_rows_outside(ranges, features, rows.numpy())
        allow_missing |= bool(rows.isnan().any())  # So that such data counts as changed.

    fine_tunes = not (features or config.freeze_backbone)
    epochs = config.epochs or _default_epochs(len(train) / config.batch_size, fine_tunes)
    record = RunRecord(
        config=config.model_copy(update={"epochs": epochs}),
        task=source.schema,
        preprocessing=preprocessing,
        feature_names=features,
        own_backbone=own_backbone is not None,
        data=source.folder,
        truth_digest=train.truth_digest(),
        digests={} if old else _digests(config, train, val, start),
        allow_missing=allow_missing,
        ranges=ranges,
        more_data=tuple(source.more),
        stable_splits=stable_splits,
    )
    network = build_network(config, record.task, backbone, blank_inputs(record))
    if start:
        load_weights(network, start._network.state_dict(), str(start.path))
        uncalibrate(network)
    return RunSetup(record, network, source, train, val)


def _draws_stable_splits(data: Data, earlier: RunRecord | None) -> bool:
    """A model keeps the draw that it began with, or it would be tested on rows that it has seen."""
    # If Datasets came from a folder, `read_data` drew them, by default with the exact draw.
    return earlier.stable_splits if earlier else not isinstance(data, Datasets)


def _digests(
    config: TrainConfig, train: Samples, val: Samples, start: Run | None
) -> dict[str, str]:
    weights = config.weights if config.weights and config.weights.is_file() else None
    weights = start.path / WEIGHTS_FILE if start else weights
    return {
        "training inputs": train.inputs_digest(),
        "validation inputs": val.inputs_digest(),
        "validation labels": val.truth_digest(),
        "starting weights": hashlib.sha256(read_file(weights)).hexdigest() if weights else "",
    }


def _default_epochs(steps_per_epoch: float, fine_tunes: bool) -> int:
    least_epochs, least_steps = (5, 300) if fine_tunes else (40, 1500)
    return min(max(least_epochs, math.ceil(least_steps / steps_per_epoch)), 6 * least_epochs)


def _choose_preprocessing(
    config: TrainConfig, source: TrainingData, backbone: ImageBackbone
) -> Preprocessing:
    side = config.image_size or default_image_size(backbone, frozen=config.freeze_backbone)
    height = width = side
    if not config.image_size and isinstance(source.data, Datasets):
        height, width = _data.native_size(source.data) or (side, side)
    shorter = round(max(height, width) / _CROP_SHARE) if config.resize == "shorter_side" else None
    return Preprocessing(
        height=height,
        width=width,
        resize=config.resize,
        shorter_side=shorter,
        edition=LATEST_EDITION,
        sample_ranges=find_sample_ranges(source.data),
    )


def find_sample_ranges(data: LabelledData | Datasets) -> tuple[SampleRange, ...]:
    """Measures the ranges of the training pictures that have more than 8 bits a sample."""
    if isinstance(data, Datasets):
        # In this thread: a user's Dataset need not be safe to share.
        indices = _subsample(range(len(cast(Sized, data.train))))
        measured = [_data.measure_item(data.train, index) for index in indices]
    else:
        measured = _of_files(data.split("train"))
    ranges = fit_ranges(filter(None, measured))
    for found in ranges:
        _log.info("Scaling %s pictures from %g to %g.", found.kind, found.low, found.high)
    return ranges


def _of_files(data: LabelledData) -> list[SampleRange | None]:
    rows = _subsample([row for row, path in enumerate(data.images) if may_be_deep_file(path)])
    measured = map_in_threads(lambda at: measure_picture(data.images[at], data.frames[at]), rows)
    return list(track(measured, "Ranges of deep pictures", len(rows)))


def _subsample(candidates: Sequence[int]) -> list[int]:
    """Draws the pictures to measure: always the same, so a resumed run finds the same ranges."""
    drawn = np.random.default_rng(0).permutation(len(candidates))[:_MOST_MEASURED]
    return [candidates[position] for position in sorted(drawn.tolist())]
