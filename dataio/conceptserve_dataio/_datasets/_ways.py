"""The ways in which a data folder can get its concepts, by the labels that it has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptserve_dataio._columns import TRAIN, InputColumn
from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._common import InvalidInputError

_LEAST_ROWS = 25


@dataclass(frozen=True)
class Way:
    """One way to train. `advice` says how to take it, or what would open it."""

    name: str
    open: bool
    advice: str


def ways_to_train(
    table: Table,
    main: InputColumn | None,
    task: str,
    concepts: Sequence[Column],
    splits: Sequence[int | None],
) -> list[Way]:
    """Lists every way, the most trustworthy first; or none, if every training row has labels."""
    is_training = np.array([split == TRAIN for split in splits])
    is_labelled = np.zeros(len(table), bool)
    for column in (each for each in concepts if each.source == table.source):
        is_labelled |= column.per_row(list(map(bool, column.values)), np.bool_)
    labelled, rows = int((is_labelled & is_training).sum()), int(is_training.sum())
    if labelled == rows:
        return []
    by_class = next((each.source.name for each in concepts if each.source != table.source), "")

    has = f"{labelled:,} of the {rows:,} training rows have concept labels"
    if not labelled:
        of_rows = "Add a column for each concept, and fill it in for 25 to 200 training rows."
    else:
        few = f", and {_LEAST_ROWS} are about the least that work" * (labelled < _LEAST_ROWS)
        of_rows = f"{has}{few}. Run `train`, and then `data suggest` for the rows to label next."
    of_classes = (
        f"{by_class} gives concepts for whole classes. Run `train`."
        if by_class
        else "Add class_concepts.csv, with a row for each class and a column for each concept."
    )
    return [
        Way("row labels", bool(labelled), of_rows),
        Way("class labels", bool(by_class), of_classes),
        *_without_labels(main, task),
    ]


def no_concepts(table: Table, main: InputColumn | None, task: str) -> InvalidInputError:
    """Makes the error for training on a table with no concept, which says what would work."""
    others = "".join(f" {way.advice}" for way in _without_labels(main, task) if way.open)
    return InvalidInputError(
        f"{table.source} has no concept column, and a concept model needs at least one concept. "
        f"Label 25 to 200 rows, or whole classes in class_concepts.csv.{others}",
        reason="INVALID_SCHEMA",
    )


def _without_labels(main: InputColumn | None, task: str) -> list[Way]:
    if task != "class":
        closed = f"It takes a class as the label, and not --task {task}."
        return [Way(name, False, closed) for name in ("rules", "phrases", "discovery")]
    has_pictures = main is not None and main.name == "image"
    of_phrases = (
        "`train --concept-texts FILE` takes concepts as phrases, one a line."
        if has_pictures
        else "A vision-language model scores them, so it takes pictures."
    )
    return [
        Way("rules", True, "`train --logic FILE` learns the concepts that your rules name."),
        Way("phrases", has_pictures, of_phrases),
        Way("discovery", True, "`train --discover N` finds concepts for you to name."),
    ]
