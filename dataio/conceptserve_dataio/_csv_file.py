"""The rows of a CSV file, whatever separates its cells; and writing one."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from conceptserve_dataio._header import LOOKAHEAD, Row, find_header, is_filled
from conceptserve_dataio._numbers import as_number
from conceptserve_dataio._table import FORMULA_STARTS, malformed
from conceptserve_dataio._text import open_text

DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def csv_rows(path: Path, content: bytes, expected: Collection[str]) -> Iterator[Row]:
    """The rows that are not empty, split by the delimiter that gives the best header."""
    text = open_text(path, content)
    start = list(islice((line for line in text if line.strip()), LOOKAHEAD))
    hint = _EXCEL_HINT.fullmatch(start[0]) if start else None
    delimiter = hint[1] if hint else max(DELIMITERS, key=lambda d: _fit(start, d, expected))
    text.seek(0)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for number, cells in enumerate(reader, start=1):
            if is_filled(cells):
                yield number, cells
    except csv.Error as error:
        raise malformed(path, f"line {reader.line_num} is not valid CSV ({error}).") from None


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """A CSV file in which no text runs as a formula when a spreadsheet opens it."""
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(str(cell)) for cell in row] for row in rows)
    return text.getvalue().encode()


def _as_text(cell: str) -> str:
    is_formula = cell.lstrip().startswith(FORMULA_STARTS) and as_number(cell) is None
    return f"'{cell}" if is_formula else cell


def _fit(lines: list[str], delimiter: str, expected: Collection[str]) -> tuple[int, int]:
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return 0, 0
    return find_header(rows, expected)[1]
