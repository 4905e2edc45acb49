"""Reads the samples to measure on, encodes them once, and answers under any corrections."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptserve_dataio import LabelledData, read_data_for
from conceptserve_dataio._datasets import KINDS, Shift
from conceptserve_runtime._bundle import Manifest, Preprocessing
from conceptserve_runtime._common import (
    ConceptError,
    Floats,
    Indices,
    Inputs,
    InvalidInputError,
    OutOfRangeError,
    track,
)
from conceptserve_runtime._decision import CorrectedBatch, Engine, Mode

CLEAN = "clean"

_BATCH_SIZE = 16

DataReader = Callable[[Path], LabelledData]
# Each output of the encoder by name, with one row per sample.
Encodings = Mapping[str, Floats]
# (encodings, mask, values) -> class probabilities [N, classes]
Answerer = Callable[[Encodings, Floats, Floats], Floats]

# The head's working arrays grow with rows times concepts times the embedding size.
_ROWS_PER_CALL = 128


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
        return cls(CLEAN, _at_most(read(folder).split(split), limit), read)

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
            rows = other.split(split) if other._has_split_column else other
        except ConceptError:
            rows = other
        return EvalSet(str(shift), _at_most(rows, limit), self.read)

    def batches(self, preprocessing: Preprocessing | None) -> Iterator[Inputs]:
        """Yields the encoder's inputs. The noise is the same for every model."""
        batches = self.samples.input_batches(preprocessing, _BATCH_SIZE)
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


@dataclass(frozen=True)
class Encoded:
    """Samples after the encoder, with their truth."""

    encodings: Encodings
    labels: Indices
    concepts: Floats


def encode(engine: Engine, data: EvalSet) -> Encoded:
    """Runs the encoder once over an evaluation set."""
    batches = data.batches(engine.manifest.preprocessing)
    parts: list[dict[str, Floats]] = []
    try:
        for batch in track(batches, "Encoding", data.batch_count):
            parts.append(engine.encode_array(batch))
    except OutOfRangeError as error:
        number = sum(len(part["concept_probs"]) for part in parts) + error.row + 1
        raise InvalidInputError(
            f"Sample {number} of the split is so far outside the model's range "
            "that its outputs are not finite numbers.",
            reason=error.reason,
        ) from None
    encodings = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Encoded(encodings, data.samples.labels, data.samples.concepts)


def answerer(engine: Engine, mode: Mode) -> Answerer:
    """Returns a function that gives the class probabilities in that mode, for any row count."""

    def answer(encodings: Encodings, mask: Floats, values: Floats) -> Floats:
        batches = _batches(encodings, mask, values)
        return np.concatenate([engine.answer(batch, mode).class_probs for batch in batches])

    return answer


def head_outputs(
    engine: Engine, encodings: Encodings, stated: Floats, names: list[str]
) -> list[Floats]:
    """Returns the named outputs of the head under the corrections `stated`, where NaN is none."""
    mask = (~np.isnan(stated)).astype(np.float32, order="C")
    values = np.nan_to_num(stated).astype(np.float32, order="C")
    parts = [engine.run_head(batch, names) for batch in _batches(encodings, mask, values)]
    return [np.concatenate([part[name] for part in parts]) for name in names]


def chunks(encodings: Encodings) -> Iterator[tuple[slice, Encodings]]:
    """Cuts the encodings into as many rows as one run of the head should take."""
    for start in range(0, len(encodings["concept_probs"]), _ROWS_PER_CALL):
        rows = slice(start, start + _ROWS_PER_CALL)
        yield rows, {name: values[rows] for name, values in encodings.items()}


def completed(engine: Engine, encodings: Encodings) -> Encodings:
    """Adds the guard's own values to the encoder's outputs."""
    parts = [engine.complete(part) for _, part in chunks(encodings)]
    added = parts[0].keys() - encodings.keys()
    return {**encodings, **{name: np.concatenate([p[name] for p in parts]) for name in added}}


def _batches(encodings: Encodings, mask: Floats, values: Floats) -> Iterator[CorrectedBatch]:
    return (CorrectedBatch(part, mask[rows], values[rows]) for rows, part in chunks(encodings))
