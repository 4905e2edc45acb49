"""Problems between the splits."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from conceptserve_dataio._columns import SPLIT_SPELLINGS, SPLITS, TRAIN, assign_splits, texts_of
from conceptserve_dataio._tables import Table
from conceptserve_runtime._common import InvalidInputError, quoted
from ._problem import Problem, list_rows

#: Each row's position in `SPLITS`, or None where that cannot be told.
Splits = list[int | None]


def splits_by_row(table: Table) -> Splits:
    """As training will have them; or, if it would refuse the table, as far as they are stated."""
    try:
        return list(assign_splits(table, table.require("label", "")).tolist())
    except InvalidInputError:
        stated = texts_of(table.find("split")) or [""] * len(table)
        return [SPLIT_SPELLINGS.get(text.casefold()) for text in stated]


def check_splits(table: Table, splits: Splits) -> Iterator[Problem]:
    """Subjects in two splits, and classes that training never sees."""
    if subject := table.find("subject"):
        for name, positions in positions_by(texts_of(subject)).items():
            if where := spread(table, positions, splits):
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
    """The positions that share each key, empty keys aside."""
    positions = defaultdict(list)
    for at, key in enumerate(keys):
        if key:
            positions[key].append(at)
    return positions


def spread(table: Table, positions: list[int], splits: Splits) -> str:
    """Which of these rows are in which split, or nothing if they are all in one."""
    used = sorted({split for at in positions if (split := splits[at]) is not None})
    if len(used) < 2:
        return ""
    members = {split: [at for at in positions if splits[at] == split] for split in used}
    return ", ".join(f"{SPLITS[s]} ({list_rows(rows(table, members[s]))})" for s in used)


def rows(table: Table, positions: list[int]) -> tuple[int, ...]:
    """As a spreadsheet numbers them."""
    return tuple(table.columns[0].row_numbers[positions].tolist())
