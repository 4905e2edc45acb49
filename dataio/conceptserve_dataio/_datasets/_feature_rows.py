"""Reads a file of rows to predict for. It has no labels, and a bad cell costs only its own row."""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from conceptserve_dataio._columns import ambiguities, amounts_by_value, is_frame, locate, texts_of
from conceptserve_dataio._tables import (
    PARQUET_SIGNATURE,
    Table,
    is_workbook,
    malformed,
    name_key,
    open_text,
    parquet_rows,
    parse_table,
)
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import InvalidInputError, quoted, read_file

_NOT_SPACE = re.compile(r"\S")
_PICTURE_COLUMNS = ("image", "frame")


@dataclass(frozen=True)
class InputRow:
    """One row: the `values` that the model reads, and the other cells, which are `kept`."""

    values: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)
    error: InvalidInputError | None = None


def read_input_rows(
    path: Path, names: Collection[str], encoding: str | None = None
) -> list[InputRow]:
    """Reads the features `names` of each row or, with no names, its `image` and `frame`."""
    try:
        content = read_file(path)
        if content.startswith(PARQUET_SIGNATURE):
            return _named_rows(path, parquet_rows(path, content), names)
        if is_workbook(content):
            return _table_rows(path, content, names)
        if (text := open_text(path, content, encoding).read()).lstrip().startswith(("{", "[")):
            return _named_rows(path, _json_rows(path, text), names)
        return _table_rows(path, io.StringIO(text, newline=""), names)
    except InvalidInputError as error:
        if error.reason not in ("TEXT_UNREADABLE", "TABLE_MALFORMED"):
            raise
        takes = "features" if names else "pictures, or a column `image` of their paths"
        raise InvalidInputError(
            f"This model takes {takes}, from a CSV, .xlsx, Parquet or JSON file. {error.message}",
            reason="TABLE_UNREADABLE",
        ) from None


def read_feature_rows(
    path: Path, names: Collection[str], encoding: str | None = None
) -> list[dict[str, Any]]:
    """Reads the columns `names` of each row, and raises the first row's error."""
    rows = read_input_rows(path, names, encoding)
    for row in rows:
        if row.error:
            raise row.error
    return [row.values for row in rows]


def _table_rows(path: Path, content: bytes | TextIO, names: Collection[str]) -> list[InputRow]:
    uneven: list[InvalidInputError] = []
    expected = names or _PICTURE_COLUMNS
    try:
        table = parse_table(path, content, expected, uneven.append, keep_others=True)
    except InvalidInputError as error:  # If every row is uneven, that is the cause.
        raise uneven[0] if uneven else error from None
    read = set(map(table.find, names))
    kept = {column.name: texts_of(column) for column in table.columns if column not in read}
    rows = _feature_rows(table, names) if names else _picture_rows(table)
    by_number = {int(error.metadata["row"]): InputRow(error=error) for error in uneven}
    for at, number in enumerate(table.columns[0].row_numbers.tolist()):
        by_number[number] = replace(rows[at], kept={name: kept[name][at] for name in kept})
    return [by_number[number] for number in sorted(by_number)]


def _feature_rows(table: Table, names: Collection[str]) -> list[InputRow]:
    """What is not a number stays text, for the model to judge."""
    columns = {name: column for name in names if (column := table.find(name))}
    if not columns:
        raise malformed(table.source, "it has none of the model's columns.")
    categories = {name.partition(GROUP_SEPARATOR)[0] for name in names if GROUP_SEPARATOR in name}
    measured = [column for name, column in columns.items() if name not in categories]
    cells, errors = {}, {}
    for name, column in columns.items():
        by_value: list[float | str] = list(column.values)
        codes = column.codes.tolist()
        if name not in categories:
            for at, amount in enumerate(amounts_by_value(column, measured)):
                by_value[at] = by_value[at] if amount is None else amount
            doubts = ambiguities(column, measured)
            for row, code in enumerate(codes if doubts else ()):
                if problem := doubts.get(column.values[code]):
                    number = str(column.row_numbers[row])
                    errors[row] = column.error(problem, "AMBIGUOUS_NUMBER", number)
        cells[name] = [by_value[code] for code in codes]
    return [
        InputRow({name: cells[name][row] for name in cells}, error=errors.get(row))
        for row in range(len(table))
    ]


def _picture_rows(table: Table) -> list[InputRow]:
    column = table.require("image", "holds each picture's path")
    paths, frames = locate(column), texts_of(table.find("frame")) or [""] * len(table)
    return [
        _picture_row(column.values[code], paths[code], frame)
        for code, frame in zip(column.codes.tolist(), frames, strict=True)
    ]


def _picture_row(stated: object, path: Path, frame: str) -> InputRow:
    if not isinstance(stated, str) or not stated or "\0" in stated:
        problem = f"The row's `image` must be a picture's path, not {quoted(stated)}."
        return InputRow(error=InvalidInputError(problem, reason="INVALID_PATH"))
    if frame and not is_frame(frame):
        problem = f"The row's `frame` must be 0, 1, 2 and so on, or empty; not {quoted(frame)}."
        return InputRow(error=InvalidInputError(problem, reason="INVALID_FRAME"))
    return InputRow({"image": str(path), "frame": int(frame) if frame else None})


def _named_rows(
    path: Path, rows: Sequence[Mapping[str, Any]], names: Collection[str]
) -> list[InputRow]:
    """Sorts the values of JSON's or Parquet's rows, which have their types already."""
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise malformed(path, "it has no rows of named values.")
    spelt = {name_key(name): name for name in names or _PICTURE_COLUMNS}
    key_of = cache(name_key)

    def convert(row: Mapping[str, Any]) -> InputRow:
        values = {spelt[key_of(name)]: row[name] for name in row if key_of(name) in spelt}
        if names:
            return InputRow(values, {name: row[name] for name in row if key_of(name) not in spelt})
        image, frame = values.get("image"), values.get("frame")
        # One gap makes pandas store whole numbers as floats.
        number = "" if frame is None else str(frame).removesuffix(".0")
        return replace(_picture_row(image, path.parent / str(image), number), kept=dict(row))

    return list(map(convert, rows))


def _json_rows(path: Path, text: str) -> list[Any]:
    try:
        values = list(_json_values(text))
    except (ValueError, RecursionError) as error:
        raise malformed(path, f"it is not valid JSON ({error}).") from None
    return [row for value in values for row in (value if isinstance(value, list) else [value])]


def _json_values(text: str) -> Iterator[Any]:
    """The one value of a JSON file, or each of a JSON Lines file."""
    decoder, at = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, at):
        value, at = decoder.raw_decode(text, start.start())
        yield value
