"""Opens what a run trains on: data folders, or a user's Datasets."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from conceptserve_dataio import LabelledData, read_data, read_data_for
from conceptserve_dataio._datasets import (
    Preparation,
    read_captioning,
    read_data_by_rules,
    read_new_cases,
)
from conceptserve_runtime._bundle import Captioning, Schema
from conceptserve_runtime._common import ConceptError, InvalidInputError
from conceptserve_runtime._inputs import ImageInput, InputKind, input_column
from conceptserve_train import _data
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import Datasets, Phrase, Samples
from conceptserve_train._families import family_options
from conceptserve_train._runs import RunRecord
from ._knowledge import named_by_rules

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
        if start:
            labelled = read(first, start.task, start.feature_names, input=input_column(start))
            phrases: Sequence[Phrase] = ()
        else:
            labelled, phrases = _read_first(first, config, stable_splits)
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

    @property
    def captioner(self) -> Captioning | None:
        """What wrote the first folder's texts, if they are sentences about pictures."""
        return read_captioning(self.folder) if self.folder and self.input == "text" else None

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


def _read_first(
    folder: Path, config: TrainConfig, stable_splits: bool
) -> tuple[LabelledData, Sequence[Phrase]]:
    """Reads the folder that gives the classes, with its own concepts or with those of `config`."""
    choices: dict[str, Any] = config.model_dump(include={"input", "features", "ignore", "encoding"})
    choices["stable_splits"] = stable_splits
    if config.family == "logic" and config.task == "class" and not config.measured:
        naming = partial(named_by_rules, config)
        return read_data_by_rules(folder, naming, concepts=config.concepts, **choices), ()
    read = partial(read_data, folder, task=config.task, grades=config.grades, **choices)
    if config.discover:
        data = read(concepts=(), discover=config.discover)
        return data._with_unsupervised(data.schema.concepts, "discovery"), ()
    if config.concept_texts:
        data = read(concepts=(), discover=1)  # A stand-in, until the classes are known.
        phrases = _data.read_phrases(config.concept_texts, data.schema.classes, config.encoding)
        return data._with_unsupervised([each.name for each in phrases], "phrase"), phrases
    beside = getattr(family_options(config.family, config.options), "discover", 0)
    return read(concepts=config.concepts, measured=config.measured, discover=beside), ()


def _needs_a_folder() -> InvalidInputError:
    return InvalidInputError(
        "Datasets hold images or rows. A text, a signal, a graph, or an input together with a row "
        "needs a data folder.",
        reason="INVALID_SETTING",
    )


def folders_of(data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Lists one or more data folders. Raises if one is named twice."""
    folders = [Path(data)] if isinstance(data, str | os.PathLike) else list(map(Path, data))
    if len({folder.resolve() for folder in folders}) < max(len(folders), 1):
        raise InvalidInputError("Give one or more data folders, and each of them once.")
    return folders
