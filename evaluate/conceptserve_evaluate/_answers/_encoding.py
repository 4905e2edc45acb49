"""Runs the encoder over a data set, once, so that any number of corrections can follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats, Indices, Inputs, InvalidInputError, OutOfRangeError
from conceptserve_runtime._decision import Engine

# Each output of the encoder by name, with one row per sample.
Encodings = Mapping[str, Floats]


@dataclass(frozen=True)
class Encoded:
    """Samples after the encoder, with their truth."""

    encodings: Encodings
    labels: Indices
    concepts: Floats


def encode_batches(engine: Engine, batches: Iterable[Inputs]) -> Encodings:
    """Runs the encoder on each batch, and joins the outputs in order."""
    parts: list[dict[str, Floats]] = []
    try:
        for batch in batches:
            parts.append(engine.encode_array(batch))
    except OutOfRangeError as error:
        number = sum(len(part["concept_probs"]) for part in parts) + error.row + 1
        raise InvalidInputError(
            f"Sample {number} of the split is so far outside the model's range "
            "that its outputs are not finite numbers.",
            reason=error.reason,
        ) from None
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
