"""Reads the samples to measure on, as they are or under a shift."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptserve_dataio import LabelledData, read_data_for
from conceptserve_dataio._datasets import KINDS, Preparation, Shift
from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import ConceptError, Inputs, InvalidInputError

_BATCH_SIZE = 16

DataReader = Callable[[Path], LabelledData]


def reader_for(manifest: Manifest, encoding: str | None = None) -> DataReader:
    """Returns a function that reads any data folder as this bundle takes it."""
    return lambda folder: read_data_for(
        folder,
        manifest,
        manifest.feature_names,
        encoding=encoding,
        allow_missing=manifest.allow_missing,
    )


@dataclass(frozen=True)
class EvalSet:
    """The labelled samples to measure on, and the shift that is applied to their images."""

    name: str
    samples: LabelledData
    read: DataReader
    shift: Shift | None = None

    @classmethod
    def clean(cls, read: DataReader, folder: Path, split: str, limit: int | None) -> "EvalSet":
        """Reads one split of a data folder, or a fixed random draw of `limit` samples from it."""
        return cls.of(read(folder), read, split, limit)

    @classmethod
    def of(cls, data: LabelledData, read: DataReader, split: str, limit: int | None) -> "EvalSet":
        """Does as `clean`, for a folder that has been read."""
        return cls("clean", _at_most(data.split(split), limit), read)

    def shifted(self, shift: str | os.PathLike[str], split: str, limit: int | None) -> "EvalSet":
        """Returns the set under `shift`, which is `KIND[:STRENGTH]` or a second data folder."""
        if isinstance(shift, str) and (
            shift.partition(":")[0] in KINDS or not Path(shift).exists()
        ):
            parsed = Shift.parse(shift)
            return EvalSet(str(parsed), self.samples, self.read, parsed)
        other = self.read(Path(shift))
        try:
            # A folder that keeps the training rows too must not be measured on them.
            rows = other.split(split) if other._table.find("split") else other
        except ConceptError:
            rows = other
        return EvalSet(str(shift), _at_most(rows, limit), self.read)

    def batches(self, preparation: Preparation) -> Iterator[Inputs]:
        """Yields the encoder's inputs. The noise is the same for every model."""
        batches = self.samples.input_batches(preparation, _BATCH_SIZE)
        return self.shift.apply(batches, seed=0) if self.shift else batches

    @property
    def batch_count(self) -> int:
        """How many `batches` yields."""
        return math.ceil(len(self.samples) / _BATCH_SIZE)


def _at_most(samples: LabelledData, limit: int | None) -> LabelledData:
    if limit is not None and limit < 1:
        raise InvalidInputError(f"The limit must be 1 or more, not {limit}.", field="limit")
    if limit is None or limit >= len(samples):
        return samples
    return samples.take(np.sort(np.random.default_rng(0).permutation(len(samples))[:limit]))
