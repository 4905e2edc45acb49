"""Opens a text file that a user saved, and reads a `Table` from a file."""

import io
import json
import logging
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from conceptserve_runtime._common import InvalidInputError, quoted, read_file
from ._csv import csv_rows
from ._numbers import without_zero_decimals
from ._table import (
    LOOKAHEAD,
    Column,
    Row,
    Table,
    complete_header,
    find_header,
    is_filled,
    malformed,
    name_key,
    tidy_cell,
    tidy_name,
)
from ._workbook import as_shown, is_workbook, workbook_rows

_log = logging.getLogger(__name__)

_ADVICE = "If that is wrong, name its encoding, as in --encoding cp1250."
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}")
_ROWS_PER_CHUNK = 512
_AS_WRITTEN = ("image", "signal", "graph")

OnBadRow = Callable[[InvalidInputError], None]


def open_text(
    path: Path, content: bytes | None = None, encoding: str | None = None
) -> io.TextIOWrapper:
    """A file's text: in the encoding that it declares, or else `encoding`, or else UTF-8.

    Bytes that are not UTF-8 are read as Excel saves them in western Europe, with a notice.
    """
    content = read_file(path) if content is None else content
    named = _evident_encoding(content) or encoding
    fault = _first_fault(content, named or "utf-8")
    # A file with UTF-8 letters in one row and Windows-1252 in another has no right reading.
    if fault is not None and not named and not _UTF8_LETTER.search(content):
        named, fault = "cp1252", _first_fault(content, "cp1252")
        if fault is None:
            _log.warning("%s is not UTF-8, so it was read as Windows-1252. %s", path, _ADVICE)
    if fault is not None:
        line = content.count(b"\n", 0, fault) + 1
        problem = f"not in {encoding}" if encoding else "not in the encoding of the rest"
        raise InvalidInputError(
            f"{path} cannot be read: line {line} is not text, or {problem}. "
            "Save the file as UTF-8, or name its encoding with --encoding.",
            reason="TEXT_UNREADABLE",
        )
    return io.TextIOWrapper(io.BytesIO(content), named or "utf-8", newline="")


def _evident_encoding(content: bytes) -> str | None:
    if (marked := json.detect_encoding(content)) in ("utf-8-sig", "utf-16", "utf-32"):
        return marked
    # UTF-16 with no byte-order mark. `detect_encoding` misses one that starts with "ж" or "一".
    start = content[:256]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _first_fault(content: bytes, encoding: str) -> int | None:
    try:
        io.TextIOWrapper(io.BytesIO(content), encoding, newline="").read()
    except UnicodeError as error:
        return getattr(error, "start", 0)
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"There is no encoding {quoted(encoding)}. Some are utf-8, cp1250, cp1251 and cp932.",
            reason="UNKNOWN_ENCODING",
        ) from None
    return None


def table_files(folder: Path, stem: str) -> list[Path]:
    """The folder's `STEM.csv` and then its `STEM.xlsx`, in any letter case."""
    files = sorted(folder.glob(f"[{stem[0].upper()}{stem[0]}]*")) if folder.is_dir() else []
    return [f for end in (".csv", ".xlsx") for f in files if f.name.casefold() == stem + end]


def read_table(
    path: Path,
    expected: Collection[str],
    on_bad_row: OnBadRow | None = None,
    encoding: str | None = None,
) -> Table:
    """Reads a table whose header has `expected` names. With `on_bad_row`, bad rows are left out."""
    content = read_file(path)
    opened = content if is_workbook(content) else open_text(path, content, encoding)
    return parse_table(path, opened, expected, on_bad_row)


def parse_table(
    path: Path,
    content: bytes | TextIO,
    expected: Collection[str],
    on_bad_row: OnBadRow | None = None,
    *,
    keep_others: bool = False,
) -> Table:
    """Builds a table from a workbook's bytes or a file's text, as `read_table` does.

    With `keep_others`, a column that is not expected keeps its spelling, and may be a nameless one.
    """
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
    keys = set(map(name_key, expected))
    kept = [keep_others and name_key(name) not in keys for name in header]
    numbers = array("q")
    while chunk := list(islice(body, _ROWS_PER_CHUNK)):
        numbers.extend(number for number, _ in chunk)
        by_column = zip(*(cells for _, cells in chunk), strict=True)
        for builder, is_kept, cells in zip(builders, kept, by_column, strict=True):
            builder.extend(map(as_shown, cells) if is_kept else cells)
    if not numbers:
        raise malformed(path, "it needs a header and at least one row below it.")

    row_numbers = np.array(numbers, dtype=np.int64)
    columns = []
    for position, (name, builder) in enumerate(zip(header, builders, strict=True), start=1):
        is_kept = kept[position - 1]
        values, codes = builder.finish(as_written=is_kept or name_key(name) in _AS_WRITTEN)
        if is_kept and position == 1 and not tidy_name(name) and _holds_ids(values):
            name = "index"  # As pandas calls it, which writes ids there with no name.
            name = "" if name in map(name_key, header) else name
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
    """Whether a column holds row numbers, which pandas and R write first and with no name."""
    return len(values) == rows and all(map(str.isdigit, values))


def _holds_ids(values: list[str]) -> bool:
    """Whether a column says more than its rows' positions, counted from 0 or from 1."""
    positions = [str(position) for position in range(len(values) + 1)]
    return any(values) and values not in (positions[:-1], positions[1:])


class _ColumnBuilder:
    """Collects one column, numbering each distinct text as it first appears."""

    def __init__(self) -> None:
        self._code_of: dict[str, int] = defaultdict(count().__next__)
        self._chunks: list[np.ndarray] = []

    def extend(self, cells: Iterable[str]) -> None:
        codes = list(map(self._code_of.__getitem__, cells))
        self._chunks.append(np.array(codes, dtype=np.min_scalar_type(len(self._code_of))))

    def finish(self, *, as_written: bool) -> tuple[list[str], np.ndarray]:
        """Returns the values and codes, merging spellings that differ in nothing that matters."""
        texts = list(map(tidy_cell, self._code_of))
        merged: dict[str, int] = defaultdict(count().__next__)
        new_codes = list(
            map(merged.__getitem__, texts if as_written else without_zero_decimals(texts))
        )
        recode = np.array(new_codes, dtype=np.min_scalar_type(len(merged)))
        return list(merged), recode[np.concatenate(self._chunks)]
