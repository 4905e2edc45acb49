"""Reads a file of rows to predict for. It has no labels, and a bad cell costs only its own row."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from conceptserve_dataio._columns import measurements_by_value
from conceptserve_dataio._tables import Table, name_key, open_table, parse_table
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import InvalidInputError

_NOT_SPACE = re.compile(r"\S")


def read_feature_rows(
    path: Path, names: Collection[str], encoding: str | None = None
) -> list[dict[str, Any]]:
    """Reads the columns `names` of each row. Others are dropped, so a training table will do."""
    try:
        content = open_table(path, encoding)
        if not isinstance(content, bytes):
            if (text := content.read()).lstrip().startswith(("{", "[")):
                return _json_rows(path, text, names)
            content.seek(0)
        return _table_rows(parse_table(path, content, names), names)
    except InvalidInputError as error:
        if error.reason not in ("TEXT_UNREADABLE", "TABLE_MALFORMED"):
            raise
        raise _not_a_table(error.message) from None


def _table_rows(table: Table, names: Collection[str]) -> list[dict[str, Any]]:
    """Converts a table to rows. What is not a number stays text, for the model to judge."""
    columns = {name: column for name in names if (column := table.find(name))}
    if not columns:
        raise _not_a_table(f"{table.source} has none of the model's columns.")
    categories = {name.partition(GROUP_SEPARATOR)[0] for name in names if GROUP_SEPARATOR in name}
    measured = [column for name, column in columns.items() if name not in categories]
    cells = {}
    for name, column in columns.items():
        by_value: list[float | str] = list(column.values)
        if name not in categories:
            for at, amount in enumerate(measurements_by_value(column, measured)):
                by_value[at] = by_value[at] if amount is None else amount
        cells[name] = [by_value[code] for code in column.codes.tolist()]
    return [{name: cells[name][row] for name in cells} for row in range(len(table))]


def _json_rows(path: Path, text: str, names: Collection[str]) -> list[dict[str, Any]]:
    try:
        values = list(_json_values(text))
    except (ValueError, RecursionError) as error:
        raise _not_a_table(f"{path} is not valid JSON ({error}).") from None
    rows = [row for value in values for row in (value if isinstance(value, list) else [value])]
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise _not_a_table(f"{path} has no rows of named values.")
    spelt = {name_key(name): name for name in names}
    return [{spelt[name_key(k)]: v for k, v in row.items() if name_key(k) in spelt} for row in rows]


def _json_values(text: str) -> Iterator[Any]:
    """The one value of a JSON file, or each of a JSON Lines file."""
    decoder, at = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, at):
        value, at = decoder.raw_decode(text, start.start())
        yield value


def _not_a_table(cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"This model takes features, from a CSV, .xlsx or JSON file. {cause}",
        reason="TABLE_UNREADABLE",
    )
