"""Says which training rows of a data folder to label next."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import texts_of
from conceptserve_dataio._datasets import RESERVED
from conceptserve_dataio._labelling import input_columns
from conceptserve_dataio._tables import name_key
from conceptserve_runtime._common import Flags
from conceptserve_train import Run
from conceptserve_train._few_labels import clues_of, rows_to_label
from ._runs import features_of, read_for_run


class Suggestion(NamedTuple):
    """The rows to label, the most useful first."""

    #: Their positions among the table's rows.
    rows: list[int]
    data: LabelledData
    #: How many training rows lack labels, these included.
    unlabelled: int


def suggest_rows(
    run: Run, folder: Path, count: int, *, seed: int = 0, encoding: str | None = None
) -> Suggestion:
    """Chooses up to `count` rows, by the run's features and the labels that the folder has now."""
    data = read_for_run(run._record, folder, encoding).split("train")
    is_open, picks = _lacks_labels(data), list[int]()
    if is_open.any():
        h = features_of(run, data) if data.input else torch.tensor(data.features)
        concepts = torch.tensor(data.concepts)
        # A concept that every row has needs no more labels.
        concepts[:, ~concepts.isnan().any(dim=0)] = torch.nan
        clues = clues_of(data.schema, torch.tensor(data.labels), h, h)
        picks = rows_to_label(data.schema, clues, concepts, torch.tensor(is_open), count, seed)
    chosen = data.take(picks)
    return Suggestion(chosen._rows.tolist(), chosen, int(is_open.sum()))


def _lacks_labels(data: LabelledData) -> Flags:
    """The rows that nobody has worked through. One answer of "cannot judge" does not reopen it."""
    gaps = np.isnan(data.concepts)
    if gaps.all():  # Any labels are then in columns that the run does not know.
        inputs = input_columns(data)
        others = (
            c for c in data._table.columns if c not in inputs and name_key(c.name) not in RESERVED
        )
        blanks = (np.array(texts_of(column), object)[data._rows] == "" for column in others)
        gaps = np.column_stack([gaps[:, 0], *(each for each in blanks if each.mean() > 0.5)])
        return np.asarray(gaps.all(axis=1))
    gaps = gaps[:, gaps.any(axis=0)]
    is_mostly_blank: Flags = 2 * gaps.sum(axis=1) > gaps.shape[1]
    return is_mostly_blank if is_mostly_blank.any() else np.asarray(gaps.any(axis=1))
