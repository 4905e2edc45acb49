"""Answers for many samples at once, through the runtime's own code."""

from collections.abc import Callable, Iterator

import numpy as np

from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import CorrectedBatch, Engine, Mode
from ._encoding import Encodings

# (encodings, mask, values) -> class probabilities [N, classes]
Answerer = Callable[[Encodings, Floats, Floats], Floats]

# The head's working arrays grow with rows times concepts times the embedding size.
_ROWS_PER_CALL = 128


def answerer(engine: Engine, mode: Mode) -> Answerer:
    """Answers in that mode, for any number of rows."""

    def answer(encodings: Encodings, mask: Floats, values: Floats) -> Floats:
        return np.concatenate(
            [
                engine.answer(CorrectedBatch(part, mask[rows], values[rows]), mode).class_probs
                for rows, part in chunks(encodings)
            ]
        )

    return answer


def head_outputs(
    engine: Engine, encodings: Encodings, stated: Floats, names: list[str]
) -> list[Floats]:
    """Those outputs of the head, with the corrections in `stated`, where NaN is none."""
    mask = (~np.isnan(stated)).astype(np.float32, order="C")
    values = np.nan_to_num(stated).astype(np.float32, order="C")
    batches = (CorrectedBatch(part, mask[rows], values[rows]) for rows, part in chunks(encodings))
    parts = [engine.run_head(batch, names) for batch in batches]
    return [np.concatenate([part[name] for part in parts]) for name in names]


def chunks(encodings: Encodings) -> Iterator[tuple[slice, Encodings]]:
    """The encodings, in as many rows as one run of the head should take."""
    for start in range(0, len(encodings["concept_probs"]), _ROWS_PER_CALL):
        rows = slice(start, start + _ROWS_PER_CALL)
        yield rows, {name: values[rows] for name, values in encodings.items()}


def completed(engine: Engine, encodings: Encodings) -> Encodings:
    """The encoder's outputs, with what the guard adds to them."""
    parts = [engine.complete(part) for _, part in chunks(encodings)]
    added = parts[0].keys() - encodings.keys()
    return {**encodings, **{name: np.concatenate([p[name] for p in parts]) for name in added}}
