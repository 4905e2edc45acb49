"""Reads a file of rows to predict for. It has no labels, and a bad cell costs only its own row."""

import io
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from conceptserve_dataio._columns import (
    INPUT_COLUMNS,
    InputColumn,
    ambiguities,
    amounts_by_value,
    locate,
    texts_of,
)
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
from conceptserve_runtime._common import InvalidInputError, read_file

_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class InputRow:
    """One row: its features' `values`, other input as `given` to `predict`, and cells `kept`."""

    values: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)
    error: InvalidInputError | None = None
    given: dict[str, Any] = field(default_factory=dict)


def read_input_rows(
    path: Path, names: Collection[str], encoding: str | None = None, input: str | None = None
) -> list[InputRow]:
    """Reads the features `names` of each row, and its `input`: with neither, its picture."""
    main = INPUT_COLUMNS[input or "image"] if input or not names else None
    try:
        content = read_file(path)
        if content.startswith(PARQUET_SIGNATURE):
            return _named_rows(path, parquet_rows(path, content), names, main)
        if is_workbook(content):
            return _table_rows(path, content, names, main)
        if (text := open_text(path, content, encoding).read()).lstrip().startswith(("{", "[")):
            return _named_rows(path, _json_rows(path, text), names, main)
        return _table_rows(path, io.StringIO(text, newline=""), names, main)
    except InvalidInputError as error:
        if error.reason not in ("TEXT_UNREADABLE", "TABLE_MALFORMED"):
            raise
        takes = " and ".join([*([main.in_a_table] if main else []), *["features"] * bool(names)])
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


def _table_rows(
    path: Path, content: bytes | TextIO, names: Collection[str], main: InputColumn | None
) -> list[InputRow]:
    uneven: list[InvalidInputError] = []
    expected = [*names, *(main.checks if main else ())]
    try:
        table = parse_table(path, content, expected, uneven.append, keep_others=True)
    except InvalidInputError as error:  # If every row is uneven, that is the cause.
        raise uneven[0] if uneven else error from None
    read = set(map(table.find, names))
    kept = {column.name: texts_of(column) for column in table.columns if column not in read}
    rows = _feature_rows(table, names) if names else [InputRow()] * len(table)
    if main:
        column, beside = main.column(table), {n: texts_of(table.find(n)) for n in main.checks}
        paths = locate(column) if main.is_file else []
        for at, code in enumerate(column.codes.tolist()):
            cells = {name: texts[at] for name, texts in beside.items() if texts}
            rows[at] = _with_input(rows[at], main, cells, paths[code] if paths else path)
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


def _with_input(row: InputRow, main: InputColumn, cells: Mapping[str, Any], file: Path) -> InputRow:
    try:
        return replace(row, given=main.keywords(cells, file))
    except InvalidInputError as error:
        return replace(row, error=error)


def _named_rows(
    path: Path, rows: Sequence[Mapping[str, Any]], names: Collection[str], main: InputColumn | None
) -> list[InputRow]:
    """Sorts the values of JSON's or Parquet's rows, which have their types already."""
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise malformed(path, "it has no rows of named values.")
    spelt = {name_key(name): name for name in names}
    key_of = cache(name_key)

    def convert(row: Mapping[str, Any]) -> InputRow:
        values = {spelt[key_of(name)]: row[name] for name in row if key_of(name) in spelt}
        read = InputRow(values, {name: row[name] for name in row if key_of(name) not in spelt})
        if not main:
            return read
        cells = {key_of(name): row[name] for name in row if key_of(name) in main.checks}
        return _with_input(read, main, cells, path.parent / str(cells.get(main.name)))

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
