"""Puts each row in the training, validation or test split.

A drawn split depends only on the `label`, `subject`, `image` and `split` columns, and on no random
generator: training, export and evaluation must agree on it, in any release and on any machine.
"""

import hashlib
from collections import Counter, defaultdict

import numpy as np

from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._common import Indices, quoted

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
_HELD_OUT_SHARE = 0.15


def assign_splits(table: Table, label: Column) -> Indices:
    """Returns each row's position in `SPLITS`, drawing the splits that are not stated."""
    if column := table.find("split"):
        splits = stated_splits(column)
        to_draw = [] if (splits == VAL).any() else [VAL]
    else:
        splits = np.full(len(label.codes), TRAIN, dtype=np.int64)
        to_draw = [VAL, TEST]
    if not to_draw:
        return splits

    for units in _units_by_class(table, label, np.flatnonzero(splits == TRAIN).tolist()):
        share = max(1, round(_HELD_OUT_SHARE * len(units)))
        for split in to_draw:
            # Training always keeps one unit of each class.
            for _ in range(min(share, len(units) - 1)):
                splits[units.pop()] = split
    return splits


def stated_splits(column: Column) -> Indices:
    """Reads the `split` column as positions in `SPLITS`."""
    column.require_filled("Give every row a split, or delete the column to have them drawn.")
    for value in column.values:
        if value.casefold() not in SPLIT_SPELLINGS:
            problem = f"{quoted(value)} is not train, val or test."
            raise column.cell_error(value, problem, "UNKNOWN_SPLIT")
    by_value = [SPLIT_SPELLINGS[value.casefold()] for value in column.values]
    return column.per_row(by_value, np.int64)


def _units_by_class(table: Table, label: Column, rows: list[int]) -> list[list[list[int]]]:
    """Shuffled units, which are rows that stay together, listed under their commonest class."""
    subjects, images, labels = map(texts_of, (table.find("subject"), table.find("image"), label))
    units: dict[str, list[int]] = defaultdict(list)
    for row in rows:
        if subjects and subjects[row]:
            units[f"subject {subjects[row]}"].append(row)
        elif images and images[row]:
            units[f"image {images[row]}".replace("\\", "/")].append(row)
        else:
            units[f"row {row}"].append(row)

    by_class: dict[str, list[list[int]]] = defaultdict(list)
    for key in sorted(units, key=lambda key: hashlib.sha256(key.encode()).digest()):
        votes = Counter(labels[row] for row in units[key])
        by_class[max(sorted(votes), key=votes.__getitem__)].append(units[key])
    return list(by_class.values())


def texts_of(column: Column | None) -> list[str]:
    """Each row's text; nothing for no column."""
    return [column.values[code] for code in column.codes.tolist()] if column else []
