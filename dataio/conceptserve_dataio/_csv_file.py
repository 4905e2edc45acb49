"""Reads a CSV file into a `Table`."""

import codecs
import csv
import io
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np

from conceptserve_dataio._table import Column, Table
from conceptserve_runtime._errors import InvalidInputError, quoted
from conceptserve_runtime._model import read_file

_DELIMITERS = ",;\t"
_ROWS_PER_CHUNK = 2048

_NumberedRow = tuple[int, list[str]]


def open_text(path: Path) -> io.TextIOWrapper:
    """A file's text: UTF-8, or UTF-16 where a byte-order mark says so."""
    content = read_file(path)
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_utf16 else "utf-8-sig"
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _malformed(path, f"line {line} is not UTF-8 text. Save it as UTF-8.") from None
    return io.TextIOWrapper(io.BytesIO(content), encoding, newline="")


def read_csv(path: Path) -> Table:
    """The first row that is not empty is the header."""
    rows = _filled_rows(path)
    _, header = next(rows, (0, []))
    builders = [_ColumnBuilder() for _ in header]
    numbers = array("q")
    while chunk := list(islice(rows, _ROWS_PER_CHUNK)):
        for number, cells in chunk:
            if len(cells) != len(header):
                raise _malformed(
                    path, f"row {number} has {len(cells)} cells, and the header {len(header)}."
                )
            numbers.append(number)
        by_column = zip(*(cells for _, cells in chunk), strict=True)
        for builder, column_cells in zip(builders, by_column, strict=True):
            builder.extend(column_cells)
    if not numbers:
        raise _malformed(path, "it needs a header and at least one row below it.")

    row_numbers = np.array(numbers, dtype=np.int64)
    columns = []
    for position, (name, builder) in enumerate(zip(header, builders, strict=True), start=1):
        values, codes = builder.finish()
        if name.strip():
            columns.append(Column(name.strip(), values, codes, path, row_numbers))
        elif any(values):
            raise _malformed(path, f"column {position} has values but no name. Name or delete it.")
    for name, times in Counter(column.name.casefold() for column in columns).items():
        if times > 1:
            raise _malformed(path, f"{times} columns are named {quoted(name)}.")
    return Table(path, columns)


def _filled_rows(path: Path) -> Iterator[_NumberedRow]:
    text = open_text(path)
    header_line = next((line for line in text if line.strip()), "")
    text.seek(0)
    reader = csv.reader(text, delimiter=max(_DELIMITERS, key=header_line.count), strict=True)
    try:
        for number, cells in enumerate(reader, start=1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise _malformed(path, f"line {reader.line_num} is not valid CSV ({error}).") from None


class _ColumnBuilder:
    """Numbers each distinct text as it first appears."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = defaultdict(count().__next__)
        self._chunks: list[np.ndarray] = []

    def extend(self, cells: tuple[str, ...]) -> None:
        codes = list(map(self._code_of.__getitem__, map(str.strip, cells)))
        self._chunks.append(np.array(codes, dtype=np.min_scalar_type(len(self._code_of))))

    def finish(self) -> tuple[list[str], np.ndarray]:
        return list(self._code_of), np.concatenate(self._chunks)


def _malformed(path: Path, problem: str) -> InvalidInputError:
    return InvalidInputError(f"{path} cannot be read: {problem}", reason="TABLE_MALFORMED")
