"""Reads the answers to a worklist, and merges them into a copy of the data's table."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from conceptserve_dataio._columns import INPUT_COLUMNS, texts_of
from conceptserve_dataio._datasets import RESERVED, LabelledData, read_own_table
from conceptserve_dataio._tables import Table, as_number, name_key, read_table
from conceptserve_runtime._bundle import GROUP_SEPARATOR, Schema
from conceptserve_runtime._common import InvalidInputError, quoted, require_new_folder
from ._copy import write_copy
from ._worklist import ID_COLUMN, case_ids, input_columns

_log = logging.getLogger(__name__)
_CANNOT_JUDGE = "cannot-judge"
# The desk's words for a case that its reviewer has finished.
_FINISHED = ("confirmed", "disputed", "unsent")


class Merged(NamedTuple):
    """What the answers changed."""

    #: The rows that got an answer.
    rows: int
    #: The cells that held another value before.
    replaced: int
    #: The rows whose answer has another label. The data's is kept.
    other_labels: int


class _Answer(NamedTuple):
    case_id: str
    label: str
    cells: dict[str, str]


def merge_answers(
    data: LabelledData, answers: Sequence[Path], out: Path, encoding: str | None
) -> Merged:
    """Writes `data` with the answers' concepts to `out`. Of two answers, the later one counts."""
    require_new_folder(out)
    cells, labels = defaultdict[str, dict[int, str]](dict), dict[int, str]()
    positions, table = _positions(data), data._table
    for path in answers:
        for at, answer in _placed(path, _read_answers(path, data, encoding), positions):
            labels[at] = answer.label
            for name, text in answer.cells.items():
                cells[name][at] = _as_in(table, name, text)
    write_copy(data, out, cells)

    def changes(name: str, new: dict[int, str]) -> int:
        old = texts_of(table.find(name)) or [""] * len(table)
        return sum(
            bool(text and old[at]) and not _is_same(old[at], text) for at, text in new.items()
        )

    return Merged(len(labels), sum(map(changes, cells, cells.values())), changes("label", labels))


def _positions(data: LabelledData) -> dict[str, int]:
    """Each row by its whole id; and by its digest, unless another row has the same input."""
    ids = case_ids(data)
    digests = [each.rpartition("-")[2] for each in ids]
    counts = Counter(digests)
    alone = {digest: at for at, digest in enumerate(digests) if counts[digest] == 1}
    return alone | {each: at for at, each in enumerate(ids)}


def _placed(
    path: Path, answers: Iterable[_Answer], positions: dict[str, int]
) -> list[tuple[int, _Answer]]:
    """Finds the row of each answer that says something."""
    placed, strangers = [], []
    for answer in (each for each in answers if each.cells):
        at = positions.get(answer.case_id, positions.get(answer.case_id.rpartition("-")[2]))
        if at is None:
            strangers.append(answer.case_id)
        else:
            placed.append((at, answer))
    if not placed:
        cause = (
            f"no case, such as {quoted(strangers[0])}, is"
            if strangers
            else "no concept is given for"
        )
        raise InvalidInputError(
            f"In {path}, {cause} a row of the data. Give the answers to a worklist that "
            "`data suggest --out` made of this data.",
            reason="NO_ANSWERS",
        )
    if strangers:
        _log.warning(
            "Left out %d case(s) of %s that fit no one row of the data, such as %s.",
            *(len(strangers), path, quoted(strangers[0])),
        )
    return placed


def _read_answers(path: Path, data: LabelledData, encoding: str | None) -> Iterator[_Answer]:
    """Reads a filled-in worklist, a folder of `cases export`, or the desk's own export."""
    expected = (ID_COLUMN, *RESERVED)
    table = (
        read_own_table(path, encoding)
        if path.is_dir()
        else read_table(path, expected, None, encoding)
    )
    ids = (
        table.find(ID_COLUMN)
        or table.find("subject")
        or table.require(ID_COLUMN, "names each answer's row")
    )
    labels = texts_of(table.find("label")) or [""] * len(table)
    if (corrections := table.find("corrections")) and (status := table.find("status")):
        said = list(zip(texts_of(corrections), texts_of(status), strict=True))
        if unfinished := sum(bool(text) and state not in _FINISHED for text, state in said):
            _log.warning("Left out %d case(s) of %s that are not confirmed.", unfinished, path)
        rows = [_corrected(text, data.schema) if state in _FINISHED else {} for text, state in said]
    else:
        of_inputs = (name for each in INPUT_COLUMNS.values() for name in each.checks)
        others = {*expected, *of_inputs, *(name_key(each.name) for each in input_columns(data))}
        columns = {c.name: texts_of(c) for c in table.columns if name_key(c.name) not in others}
        rows = [
            {n: texts[at] for n, texts in columns.items() if texts[at]} for at in range(len(table))
        ]
    return map(_Answer, texts_of(ids), labels, rows)


def _corrected(text: str, schema: Schema) -> dict[str, str]:
    """Turns the desk's `shape::round=yes; dark=no` into cells."""
    # By the model's names, since a phrase can hold a semicolon.
    names = "|".join(map(re.escape, {*schema.concepts, *schema.group_index}))
    cells: dict[str, str] = {}
    for name, value in re.findall(f"(?:^|; )({names})=([^;]*)", text):
        group, _, member = name.partition(GROUP_SEPARATOR)
        if member and schema.concept_index[name] in schema._exclusive_group_of:
            cells |= {group: member} if value == "yes" else {}
        elif value != _CANNOT_JUDGE:
            cells[name] = value
    return cells


def _as_in(table: Table, name: str, text: str) -> str:
    """Spells an answer as its column does: "Round" as "round", yes as 1, and 1.5 as 1,5."""
    if not (column := table.find(name)) or text in column.known:
        return text
    if column.decimal_marks == {","} and as_number(text) is not None:
        text = text.replace(".", ",")
    return next((known for known in column.known if _is_same(known, text)), text)


def _is_same(one: str, other: str) -> bool:
    amount = as_number(one)
    return name_key(one) == name_key(other) or (amount is not None and amount == as_number(other))
