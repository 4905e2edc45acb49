"""Reads a CSV file or a workbook into a `Table`."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from conceptserve_runtime._common import InvalidInputError, quoted, read_file
from ._csv_file import csv_rows
from ._header import LOOKAHEAD, Row, complete_header, find_header, is_filled
from ._numbers import without_zero_decimals
from ._table import Column, Table, malformed, name_key, tidy_cell, tidy_name
from ._text import open_text
from ._workbook import is_workbook, workbook_rows

_ROWS_PER_CHUNK = 512

OnBadRow = Callable[[InvalidInputError], None]


def read_table(
    path: Path,
    expected: Collection[str],
    on_bad_row: OnBadRow | None = None,
    encoding: str | None = None,
) -> Table:
    """`expected` holds names that mark the header. With `on_bad_row`, such rows are left out."""
    return parse_table(path, open_table(path, encoding), expected, on_bad_row)


def open_table(path: Path, encoding: str | None) -> bytes | TextIO:
    """A workbook's bytes, or any other file's text."""
    content = read_file(path)
    return content if is_workbook(content) else open_text(path, content, encoding)


def parse_table(
    path: Path,
    content: bytes | TextIO,
    expected: Collection[str],
    on_bad_row: OnBadRow | None = None,
) -> Table:
    """`read_table`, for what `open_table` gave."""
    if isinstance(content, bytes):
        delimiter, rows = None, workbook_rows(path, content, expected)
    else:
        delimiter, rows = csv_rows(path, content, expected)
    start = list(islice(rows, LOOKAHEAD))
    first_cells = [cells for _, cells in start]
    at, _ = find_header(first_cells, expected)
    header = first_cells[at] if start else []
    if delimiter:
        header = complete_header(header, first_cells[at + 1 :], expected)
    body = _even_rows(path, header, chain(start[at + 1 :], rows), not delimiter, on_bad_row)

    builders = [_ColumnBuilder() for _ in header]
    numbers = array("q")
    while chunk := list(islice(body, _ROWS_PER_CHUNK)):
        numbers.extend(number for number, _ in chunk)
        by_column = zip(*(cells for _, cells in chunk), strict=True)
        for builder, column_cells in zip(builders, by_column, strict=True):
            builder.extend(column_cells)
    if not numbers:
        raise malformed(path, "it needs a header and at least one row below it.")

    row_numbers = np.array(numbers, dtype=np.int64)
    columns = []
    for position, (name, builder) in enumerate(zip(header, builders, strict=True), start=1):
        values, codes = builder.finish(are_paths=name_key(name) == "image")
        if tidy_name(name):
            columns.append(Column(tidy_name(name), values, codes, path, row_numbers, delimiter))
        elif any(values) and not (position == 1 and _counts_rows(values, len(codes))):
            raise malformed(path, f"column {position} has values but no name. Name or delete it.")
    for name, times in Counter(name_key(column.name) for column in columns).items():
        if times > 1:
            raise malformed(path, f"{times} columns are named {quoted(name)}.")
    if not columns:
        raise malformed(path, "it has no named column.")
    return Table(path, columns)


def _even_rows(
    path: Path, header: list[str], rows: Iterator[Row], pad: bool, on_bad_row: OnBadRow | None
) -> Iterator[Row]:
    """Rows as wide as the header. A CSV row that ends early may have been cut off."""
    width = len(header)
    named = max((at for at, name in enumerate(header, start=1) if name.strip()), default=0)
    for number, cells in rows:
        if len(cells) == width:
            if cells != header:  # Joined files repeat it.
                yield number, cells
        elif not is_filled(cells[width:]) and (pad or len(cells) >= named):
            yield number, cells[:width] + [""] * (width - len(cells))
        else:
            error = malformed(path, f"row {number} has {len(cells)} cells, and the header {width}.")
            error.metadata["row"] = str(number)
            if on_bad_row is None:
                raise error
            on_bad_row(error)


def _counts_rows(values: list[str], rows: int) -> bool:
    """pandas and R write their row numbers in a first column with no name."""
    return len(values) == rows and all(map(str.isdigit, values))


class _ColumnBuilder:
    """Numbers each distinct text as it first appears."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = defaultdict(count().__next__)
        self._chunks: list[np.ndarray] = []

    def extend(self, cells: tuple[str, ...]) -> None:
        codes = list(map(self._code_of.__getitem__, cells))
        self._chunks.append(np.array(codes, dtype=np.min_scalar_type(len(self._code_of))))

    def finish(self, *, are_paths: bool) -> tuple[list[str], np.ndarray]:
        """Merges the spellings that differ only in what nobody sees or means."""
        texts = list(map(tidy_cell, self._code_of))
        merged: dict[str, int] = defaultdict(count().__next__)
        new_codes = list(
            map(merged.__getitem__, texts if are_paths else without_zero_decimals(texts))
        )
        recode = np.array(new_codes, dtype=np.min_scalar_type(len(merged)))
        return list(merged), recode[np.concatenate(self._chunks)]
