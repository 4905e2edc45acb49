"""Finds the problems that span rows: leaks between the splits, and faulty image files."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from conceptserve_dataio._columns import (
    SPLIT_SPELLINGS,
    SPLITS,
    TRAIN,
    assign_splits,
    is_frame,
    locate,
    map_in_threads,
    read_picture,
    texts_of,
)
from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted, read_file, track
from ._problem import Problem, list_rows

#: Each row's position in `SPLITS`, or None where that cannot be told.
Splits = list[int | None]
_SMALL = Preprocessing(height=32, width=32, edition=LATEST_EDITION)

_Picture = tuple[Path, int | None]


def check_rows(table: Table, *, has_pictures: bool) -> Iterator[Problem]:
    """Finds the problems that span rows: those of the splits, and of the pictures."""
    splits = splits_by_row(table)
    yield from check_splits(table, splits)
    if has_pictures and (images := table.find("image")):
        yield from check_pictures(table, images, splits)


def splits_by_row(table: Table) -> Splits:
    """Returns the splits that training would use or, if it would refuse, the stated ones."""
    try:
        return list(assign_splits(table, table.require("label", "")).tolist())
    except InvalidInputError:
        stated = texts_of(table.find("split")) or [""] * len(table)
        return [SPLIT_SPELLINGS.get(text.casefold()) for text in stated]


def check_splits(table: Table, splits: Splits) -> Iterator[Problem]:
    """Finds subjects in two splits, and classes that training never sees."""
    if subject := table.find("subject"):
        for name, positions in positions_by(texts_of(subject)).items():
            if where := describe_splits(table, positions, splits):
                message = f"The subject {quoted(name)} is in more than one split: {where}."
                yield Problem(
                    "SUBJECT_IN_TWO_SPLITS", message, subject.name, rows(table, positions)
                )
    if label := table.find("label"):
        for name, positions in positions_by(texts_of(label)).items():
            if {splits[at] for at in positions}.isdisjoint({TRAIN, None}):
                numbers = rows(table, positions)
                message = (
                    f"The class {quoted(name)} is absent from training ({list_rows(numbers)})."
                )
                yield Problem("CLASS_NOT_IN_TRAINING", message, label.name, numbers)


def positions_by(keys: Iterable[Hashable]) -> dict[Hashable, list[int]]:
    """Groups positions by their key, leaving out empty keys."""
    positions = defaultdict(list)
    for at, key in enumerate(keys):
        if key:
            positions[key].append(at)
    return positions


def describe_splits(table: Table, positions: list[int], splits: Splits) -> str:
    """Says which of these rows are in which split, or nothing if they are all in one."""
    used = sorted({split for at in positions if (split := splits[at]) is not None})
    if len(used) < 2:
        return ""
    members = {split: [at for at in positions if splits[at] == split] for split in used}
    return ", ".join(f"{SPLITS[s]} ({list_rows(rows(table, members[s]))})" for s in used)


def rows(table: Table, positions: list[int]) -> tuple[int, ...]:
    """Converts positions to row numbers, as a spreadsheet shows them."""
    return tuple(table.columns[0].row_numbers[positions].tolist())


def check_pictures(table: Table, column: Column, splits: Splits) -> Iterator[Problem]:
    """Finds unreadable pictures, and those in two splits or classes, also under two names."""
    names, paths = texts_of(column), locate(column)
    frames = texts_of(table.find("frame")) or [""] * len(table)
    pictures: list[_Picture | None] = [
        (paths[code], int(frame) if is_frame(frame) else None)
        if name and "\0" not in name
        else None
        for name, code, frame in zip(names, column.codes.tolist(), frames, strict=True)
    ]
    distinct = positions_by(pictures)
    examined = map_in_threads(_examine, filter(None, dict.fromkeys(pictures)))
    outcomes = dict(zip(distinct, track(examined, "Images", len(distinct)), strict=True))

    identities: dict[Hashable, Hashable] = {}
    for picture, outcome in outcomes.items():
        identities[picture] = picture if isinstance(outcome, ConceptError) else outcome
        if isinstance(outcome, ConceptError):
            numbers = rows(table, distinct[picture])
            message = f"{table.source}, {list_rows(numbers)}: {outcome.message}"
            yield Problem(outcome.reason, message, column.name, numbers)

    labels = texts_of(table.find("label"))
    for positions in positions_by(map(identities.get, pictures)).values():
        same = " and ".join(dict.fromkeys(quoted(names[at], limit=200) for at in positions))
        numbers = rows(table, positions)
        if where := describe_splits(table, positions, splits):
            message = f"One image, {same}, is in more than one split: {where}."
            yield Problem("IMAGE_IN_TWO_SPLITS", message, column.name, numbers)
        if labels and len(classes := sorted({labels[at] for at in positions} - {""})) > 1:
            message = f"One image, {same}, has the labels {quoted(classes)} ({list_rows(numbers)})."
            yield Problem("IMAGE_WITH_TWO_LABELS", message, column.name, numbers)


def _examine(picture: _Picture) -> Hashable | ConceptError:
    path, frame = picture
    try:
        read_picture(path, frame, _SMALL)
        return hashlib.sha256(read_file(path)).digest(), frame or 0
    except ConceptError as error:
        return error.with_traceback(None)  # Or each would keep its file in memory.
