"""One face for the two kinds of training data: a folder, and a user's Datasets."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from conceptserve_dataio import LabelledData, read_data, read_data_for
from conceptserve_runtime._bundle import Preprocessing, Schema
from conceptserve_train._config import TrainConfig
from conceptserve_train._data import (
    Datasets,
    Samples,
    dataset_samples,
    feature_names_of,
    folder_samples,
    native_size,
)
from conceptserve_train._families import family_options
from conceptserve_train._runs import RunRecord

Data = str | os.PathLike[str] | Datasets


@dataclass(frozen=True)
class Source:
    """Data with a training and a validation split."""

    data: LabelledData | Datasets
    folder: Path | None = None

    @classmethod
    def open(cls, data: Data, config: TrainConfig) -> "Source":
        """Reads a folder's labels; no image yet."""
        if isinstance(data, Datasets):
            return cls(data)
        labelled = read_data(
            Path(data),
            concepts=config.concepts,
            features=config.features,
            ignore=config.ignore,
            discover=getattr(family_options(config.family, config.options), "discover", 0),
            encoding=config.encoding,
        )
        return cls(labelled, Path(data).resolve())

    def as_read_by(self, run: RunRecord) -> "Source":
        """With the same names in that run's order, which an earlier release may have chosen."""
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
        """Empty for images."""
        data = self.data
        return feature_names_of(data) if isinstance(data, Datasets) else data.feature_names

    @property
    def native_size(self) -> tuple[int, int] | None:
        """The size of images that come as arrays."""
        return native_size(self.data) if isinstance(self.data, Datasets) else None

    def samples(
        self, split: Literal["train", "val"], preprocessing: Preprocessing | None
    ) -> Samples:
        """One split, with its images brought to `preprocessing`."""
        if isinstance(self.data, Datasets):
            return dataset_samples(getattr(self.data, split), self.schema, preprocessing)
        return folder_samples(self.data.split(split), preprocessing)
