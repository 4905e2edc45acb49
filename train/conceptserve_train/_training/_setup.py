"""Prepares a run: opens its data, settles every open setting, and builds its network."""

import hashlib
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from lightning import seed_everything
from torch import nn

from conceptserve_dataio import LabelledData, read_data, read_data_for
from conceptserve_dataio._datasets import Preparation, read_new_cases
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import ConceptError, InvalidInputError, read_file
from conceptserve_runtime._inputs import ImageInput, InputKind, RowInput, input_column
from conceptserve_train import _data
from conceptserve_train._backbones import load_weights
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Phrase, Samples
from conceptserve_train._families import family_options, require_support
from conceptserve_train._recipes import Recipe, recipe_for
from conceptserve_train._runs import (
    WEIGHTS_FILE,
    Network,
    Run,
    RunRecord,
    blank_example,
    build_network,
    load_run,
)
from ._concept_source import for_input, with_concept_source
from ._continuing import continued_config, uncalibrate

Data = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Datasets


@dataclass(frozen=True)
class TrainingData:
    """Data with a training and a validation split, from folders or a user's Datasets."""

    data: LabelledData | Datasets
    folder: Path | None = None
    #: The folders after the first, read in the names of the first.
    more: dict[Path, LabelledData] = field(default_factory=dict)
    #: Those of `--concept-texts`, in the order of the concepts.
    phrases: Sequence[Phrase] = ()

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
            if config.concept_texts or config.discover:
                raise InvalidInputError(
                    "`concept_texts` and `discover` need a data folder, and not Datasets.",
                    reason="INVALID_SETTING",
                )
            column = input_column(start) if start else config.input
            beside = start.feature_names if start else config.features
            if column not in (None, "image") or (column and beside):
                raise _needs_a_folder()
            return cls(data)
        first, *others = folders_of(data)
        read = partial(
            read_new_cases,
            allow_missing=not start or start.allow_missing,
            stable_splits=stable_splits,
            encoding=config.encoding,
        )
        phrases, is_unlabelled = [], bool(config.concept_texts or config.discover)
        if start:
            labelled = read(first, start.task, start.feature_names, input=input_column(start))
        else:
            labelled = read_data(
                first,
                input=config.input,
                concepts=() if is_unlabelled else config.concepts,
                features=config.features,
                ignore=config.ignore,
                discover=(config.discover or 1)
                if is_unlabelled
                else getattr(family_options(config.family, config.options), "discover", 0),
                encoding=config.encoding,
                stable_splits=stable_splits,
                task=config.task,
                grades=config.grades,
                measured=config.measured,
            )
        if config.concept_texts:
            phrases = _data.read_phrases(
                config.concept_texts, labelled.schema.classes, config.encoding
            )
            labelled = labelled._with_unsupervised([each.name for each in phrases], "phrase")
        elif config.discover:
            labelled = labelled._with_unsupervised(labelled.schema.concepts, "discovery")
        schema, features = labelled.schema, labelled.feature_names
        more = {f.resolve(): read(f, schema, features, input=labelled.input) for f in others}
        return cls(labelled, first.resolve(), more, phrases)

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

    @property
    def input(self) -> str | None:
        """The input's column, such as "text"; None for rows alone."""
        if isinstance(self.data, Datasets):
            return None if self.feature_names else ImageInput.name
        return self.data.input

    def samples(self, split: Literal["train", "val"], preparation: Preparation) -> Samples:
        """One split, with its inputs prepared so."""
        if isinstance(self.data, Datasets):
            if isinstance(preparation, InputKind):
                if len(preparation.parts) > 1 or preparation.name not in ("image", "features"):
                    raise _needs_a_folder()
                preparation = preparation.fields.get("preprocessing")
            return _data.dataset_samples(getattr(self.data, split), self.schema, preparation)
        parts = [self.data.split(split)]
        for more in self.more.values():
            with suppress(ConceptError):  # A handful of new cases need not fill every split.
                parts.append(more.split(split))
        return _data.joined([_data.folder_samples(part, preparation) for part in parts])


def _needs_a_folder() -> InvalidInputError:
    return InvalidInputError(
        "Datasets hold images or rows. A text, a signal, or an input together with a row needs a "
        "data folder.",
        reason="INVALID_SETTING",
    )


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
    recipe: Recipe
    input: InputKind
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
    config = with_concept_source(config, own_backbone=own_backbone is not None)
    options = family_options(config.family, config.options).model_dump(mode="json")
    config = config.model_copy(update={"options": options})
    if Path(config.backbone).is_file():
        update = {"backbone": ImageInput.default_backbone, "weights": Path(config.backbone)}
        config = config.model_copy(update=update)

    start_record = start._record if start else None
    stable_splits = _draws_stable_splits(data, begun or start_record)
    source = TrainingData.open(data, config, start_record, stable_splits=stable_splits)
    source = source.as_read_by(old) if old else source
    features = source.feature_names
    config = for_input(config, source.input, has_row=bool(features))
    allow_missing = start._record.allow_missing if start else bool(features) and not old
    ranges = start._record.ranges if start else {}
    if config.ranges:
        ranges = _data.read_ranges(
            config.ranges, [*features, *source.schema.measured], config.encoding
        )
    recipe = recipe_for(source.input, RowInput(features, allow_missing=allow_missing), own_backbone)
    config = recipe.settle(config)
    require_support(config.family, source.schema)
    seed_everything(config.seed, verbose=False)
    if start:
        kind = start._input
        backbone = recipe.rebuild(config, kind, start._record.architecture)
    else:
        kind, backbone = recipe.start(config, source.data)
    if old and (size := kind.fields.get("preprocessing")):
        kind = ImageInput(size.model_copy(update={"edition": 1, "sample_ranges": None}))
    train, val = source.samples("train", kind), source.samples("val", kind)
    if not start:  # Its scales are among the weights that are loaded below.
        recipe.fit(backbone, train)
    if features:
        _data.warn_of_rows_outside(ranges, features, rows := train.features())
        allow_missing |= bool(np.isnan(rows).any())  # So that such data counts as changed.

    fine_tunes = recipe.fine_tunes and not config.freeze_backbone
    settled = {
        "epochs": config.epochs or _default_epochs(len(train) / config.batch_size, fine_tunes),
        "backbone_learning_rate": config.backbone_learning_rate
        or recipe.backbone_rate(config, backbone),
    }
    record = RunRecord(
        config=config.model_copy(update=settled),
        task=source.schema,
        **kind.fields | {"allow_missing": allow_missing},
        architecture=start._record.architecture if start else recipe.architecture(backbone),
        files={name: hashlib.sha256(content).hexdigest() for name, content in kind.files.items()},
        own_backbone=own_backbone is not None,
        data=source.folder,
        truth_digest=train.truth_digest(),
        digests={} if old else _digests(config, source, train, val, start),
        ranges=ranges,
        more_data=tuple(source.more),
        stable_splits=stable_splits,
    )
    network = build_network(config, record.task, backbone, blank_example(kind))
    if start:
        load_weights(network, start._network.state_dict(), str(start.path))
        uncalibrate(network)
    return RunSetup(record, network, source, recipe, kind, train, val)


def _draws_stable_splits(data: Data, earlier: RunRecord | None) -> bool:
    """A model keeps the draw that it began with, or it would be tested on rows that it has seen."""
    # If Datasets came from a folder, `read_data` drew them, by default with the exact draw.
    return earlier.stable_splits if earlier else not isinstance(data, Datasets)


def _digests(
    config: TrainConfig, source: TrainingData, train: Samples, val: Samples, start: Run | None
) -> dict[str, str]:
    weights = config.weights if config.weights and config.weights.is_file() else None
    weights = start.path / WEIGHTS_FILE if start else weights
    phrases = repr((source.phrases, source.schema.classes)).encode()
    return {
        "training inputs": train.inputs_digest(),
        "validation inputs": val.inputs_digest(),
        "validation labels": val.truth_digest(),
        "starting weights": hashlib.sha256(read_file(weights)).hexdigest() if weights else "",
        **({"phrases": hashlib.sha256(phrases).hexdigest()} if source.phrases else {}),
    }


def _default_epochs(steps_per_epoch: float, fine_tunes: bool) -> int:
    least_epochs, least_steps = (5, 300) if fine_tunes else (40, 1500)
    return min(max(least_epochs, math.ceil(least_steps / steps_per_epoch)), 6 * least_epochs)
