"""Puts each row in the training, validation or test split.

A drawn split depends on no random generator: training, export and evaluation must agree on it, in
any release and on any machine. So neither draw may ever change. A run and its bundles say which one
they have, in `stable_splits`.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from conceptserve_dataio._tables import Column, Table, name_key
from conceptserve_runtime._common import Indices, quoted
from conceptserve_runtime._inputs import is_missing_number
from ._features import amounts_by_value

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}
_HELD_OUT_SHARE = 0.15


class _Unit(NamedTuple):
    """Rows that stay together, and a number from 0 to 1 that their name decides."""

    lot: float
    rows: list[int]


def assign_splits(
    table: Table,
    label: Column,
    inputs: Sequence[Column] = (),
    *,
    stable: bool,
    by_class: bool = True,
    input_names: Sequence[str] = (),
) -> Indices:
    """Returns each row's position in `SPLITS`, drawing the splits that are not stated.

    `inputs` are the columns of a table model's features, by which the stable draw knows a row.
    With `by_class`, each label gets its share of every split. Rows with the same one of
    `input_names` stay together, as do those with the same subject or picture.
    """
    if column := table.find("split"):
        splits = stated_splits(column)
        to_draw = [] if (splits == VAL).any() else [VAL]
    else:
        splits = np.full(len(label.codes), TRAIN, dtype=np.int64)
        to_draw = [VAL, TEST]
    if not to_draw:
        return splits

    rows = np.flatnonzero(splits == TRAIN).tolist()
    names = _names_by_content(label, inputs, rows) if stable else map(str, rows)
    draw = _draw_by_lot if stable else _draw_by_rank
    named = zip(rows, names, strict=True)
    for units in _units_by_class(table, label if by_class else None, named, input_names):
        for unit, split in zip(units, draw([unit.lot for unit in units], to_draw), strict=True):
            splits[unit.rows] = split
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


def _draw_by_rank(lots: list[float], to_draw: list[int]) -> list[int]:
    """Holds out an exact share of one class, so every new unit moves the boundaries."""
    share = max(1, round(_HELD_OUT_SHARE * len(lots)))
    # Training always keeps one unit of each class.
    held_out = [split for split in to_draw for _ in range(share)][: len(lots) - 1]
    return [TRAIN] * (len(lots) - len(held_out)) + held_out[::-1]


def _draw_by_lot(lots: list[float], to_draw: list[int]) -> list[int]:
    """Places each unit of one class by its own lot, and fills a split that this leaves empty.

    The highest lots are held out, as in the draw by rank, so the two mostly agree on pictures.
    """
    bands = (int((1 - lot) / _HELD_OUT_SHARE) for lot in lots)
    splits = [to_draw[band] if band < len(to_draw) else TRAIN for band in bands]
    if TRAIN not in splits:
        splits[0] = TRAIN
    for empty in (split for split in to_draw if split not in splits):
        # From the highest lot down: more units can then only send a lent one back.
        if spare := [split for split in (*to_draw, TRAIN) if splits.count(split) > 1]:
            splits[max(at for at, split in enumerate(splits) if split == spare[0])] = empty
    # Of two units, validation needs the second more than testing does.
    return splits if VAL in splits else [min(split, VAL) for split in splits]


def _names_by_content(label: Column, inputs: Sequence[Column], rows: list[int]) -> Iterator[str]:
    """Names rows by their features and label, and numbers those that are alike in all of them."""
    sums = np.zeros(len(label.codes), np.uint64)
    for column in (label, *inputs):
        # By value, so that a spreadsheet may save 61.50 as 61,5.
        amounts, name = amounts_by_value(column, inputs), name_key(column.name)
        texts = (
            ("" if is_missing_number(text) else text) if amount is None else f"{amount + 0:.7g}"
            for text, amount in zip(column.values, amounts, strict=True)
        )
        sums += column.per_row([_hash(f"{name}={text.casefold()}") for text in texts], np.uint64)
    seen: Counter[int] = Counter()
    for content in sums[rows].tolist():
        seen[content] += 1
        yield f"{content} {seen[content]}"


def _units_by_class(
    table: Table,
    label: Column | None,
    named_rows: Iterable[tuple[int, str]],
    input_names: Sequence[str],
) -> list[list[_Unit]]:
    """Lists the units under their commonest class, in the order of their lots."""
    subjects, images, labels = map(texts_of, (table.find("subject"), table.find("image"), label))
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, name in named_rows:
        if subjects and subjects[row]:
            rows_of[f"subject {subjects[row]}"].append(row)
        elif input_names:
            rows_of[input_names[row]].append(row)
        elif images and images[row]:
            rows_of[f"image {images[row]}".replace("\\", "/")].append(row)
        else:
            rows_of[f"row {name}"].append(row)

    by_class: dict[str, list[_Unit]] = defaultdict(list)
    for number, rows in sorted((_hash(key), rows) for key, rows in rows_of.items()):
        votes = Counter(labels[row] if labels else "" for row in rows)
        by_class[max(sorted(votes), key=votes.__getitem__)].append(_Unit(number / 2**64, rows))
    return list(by_class.values())


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def texts_of(column: Column | None) -> list[str]:
    """Each row's text; nothing for no column."""
    return [column.values[code] for code in column.codes.tolist()] if column else []
