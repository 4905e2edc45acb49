"""Encodes the samples to measure on once, and answers under any corrections."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats, Indices, InvalidInputError, OutOfRangeError, track
from conceptserve_runtime._decision import CorrectedBatch, Engine, Labels, Mode
from ._sets import EvalSet

# Each output of the encoder by name, with one row per sample.
Encodings = Mapping[str, Floats]
# (encodings, mask, values) -> class probabilities [N, classes]
Answerer = Callable[[Encodings, Floats, Floats], Floats]

# The head's working arrays grow with rows times concepts times the embedding size.
_ROWS_PER_CALL = 128


@dataclass(frozen=True)
class Encoded:
    """Samples after the encoder, with their truth."""

    encodings: Encodings
    labels: Labels
    #: A measured concept is its level.
    concepts: Floats

    def take(self, rows: Indices) -> "Encoded":
        """Returns the samples at these positions."""
        encodings = {name: values[rows] for name, values in self.encodings.items()}
        return Encoded(encodings, self.labels[rows], self.concepts[rows])


def encode(engine: Engine, data: EvalSet) -> Encoded:
    """Runs the encoder once over an evaluation set."""
    batches = data.batches(engine.input)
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
    return Encoded(encodings, data.samples.labels, engine.manifest.levels(data.samples.concepts))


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
