"""Runs the encoder over a data set, once, so that any number of corrections can follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats, Indices, Inputs, InvalidInputError
from conceptserve_runtime._onnx import Graphs

# Each output of the encoder by name, with one row per sample.
Encodings = Mapping[str, Floats]


@dataclass(frozen=True)
class Encoded:
    """Samples after the encoder, with their truth."""

    encodings: Encodings
    labels: Indices
    concepts: Floats


def encode_batches(graphs: Graphs, batches: Iterable[Inputs]) -> Encodings:
    """The encoder's outputs for all the batches, joined in order."""
    parts = [graphs.encode(batch) for batch in batches]
    encodings = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    for values in encodings.values():
        finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        if not finite.all():
            raise InvalidInputError(
                f"Sample {finite.argmin() + 1} of the split is so far outside the model's range "
                "that its outputs are not finite numbers.",
                reason="INPUT_OUT_OF_RANGE",
            )
    return encodings
