"""Reads the rows of a CSV file, finding its delimiter and its comments, and writes one."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TextIO

from ._numbers import as_number
from ._table import FORMULA_STARTS, LOOKAHEAD, Row, find_header, is_filled, malformed

DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE = 1000
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
# Far above the longest text that a model takes, so that one too long is refused by its row.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


def csv_rows(path: Path, text: TextIO, expected: Collection[str]) -> tuple[str, Iterator[Row]]:
    """Returns the delimiter that gives the best header, and the rows that are not empty."""
    lines = list(islice(text, _MOST_LINES_ABOVE))
    above = _comments_above(lines, expected)
    start = _filled(lines[above:])
    hint = _EXCEL_HINT.fullmatch(start[0]) if start else None
    delimiter = hint[1] if hint else _best_fit(start, expected)[1]
    return delimiter, _rows(path, chain(["\n"] * above, lines[above:], text), delimiter)


def csv_bytes(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    """Writes a CSV file in which no text runs as a formula when a spreadsheet opens it."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerows([_as_text(str(cell)) for cell in row] for row in rows)
    return text.getvalue().encode()


def _as_text(cell: str) -> str:
    is_formula = cell.lstrip().startswith(FORMULA_STARTS) and as_number(cell) is None
    return f"'{cell}" if is_formula else cell


def _rows(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, start=1):
            if is_filled(cells):
                yield number, cells
    except csv.Error as error:
        raise malformed(path, f"line {reader.line_num} is not valid CSV ({error}).") from None


def _comments_above(lines: list[str], expected: Collection[str]) -> int:
    """How many lines to skip. If no header follows them, the last "comment" is the header."""
    leading = takewhile(lambda line: line.lstrip()[:1] in ("", "#"), lines)
    comments = [at for at, line in enumerate(leading) if line.strip()]
    if not comments:
        return 0
    has_header = _best_fit(_filled(lines[comments[-1] + 1 :]), expected)[0] > 0
    return comments[-1] + has_header


def _filled(lines: list[str]) -> list[str]:
    return list(islice(filter(str.strip, lines), LOOKAHEAD))


def _best_fit(lines: list[str], expected: Collection[str]) -> tuple[int, str]:
    """How many expected names the header has, with the delimiter that finds the most."""
    fits = {delimiter: _fit(lines, delimiter, expected) for delimiter in DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    # R's write.table separates with spaces. So does any title, so they must do far better.
    if (spaced := _fit(lines, " ", expected)[0]) > 1 and not fits[best][0]:
        return spaced, " "
    return fits[best][0], best


def _fit(lines: list[str], delimiter: str, expected: Collection[str]) -> tuple[int, int]:
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return 0, 0
    return find_header(rows, expected)[1]
