"""The rows of an Excel workbook."""

import datetime
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from conceptserve_runtime._common import ConceptError, quoted
from ._table import LOOKAHEAD, Row, find_header, is_filled, malformed

_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MOST_UNPACKED_BYTES = 2**31
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


class _Range(NamedTuple):
    """A merged cell's columns and rows, counted from 1."""

    left: int
    top: int
    right: int
    bottom: int


class _PaddedNumber(str):
    """A whole number that its cell shows with leading zeros, as ids often are."""

    shown: str


def as_shown(cell: str) -> str:
    """A cell of `workbook_rows`, with the leading zeros that its format adds."""
    return cell.shown if isinstance(cell, _PaddedNumber) else cell


def is_workbook(content: bytes) -> bool:
    """Whether a file's first bytes are those of an Excel workbook."""
    return content.startswith((_ZIP, _OLD_OFFICE))


def workbook_rows(path: Path, content: bytes, expected: Collection[str]) -> Iterator[Row]:
    """The filled rows of the visible sheet that has the `expected` columns."""
    if content.startswith(_OLD_OFFICE):
        raise malformed(path, "it is an .xls file, or has a password. Save it as .xlsx or CSV.")
    try:
        yield from _rows(path, content, expected)
    except ConceptError:
        raise
    except Exception as error:  # The errors of zip, XML and openpyxl share no base class.
        raise malformed(path, "it is damaged, or no .xlsx workbook. Save it as CSV.") from error


def _rows(path: Path, content: bytes, expected: Collection[str]) -> Iterator[Row]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise malformed(path, "it unpacks to more than 2 GB. Save it as CSV.")
    with warnings.catch_warnings(action="ignore"):  # About styles and other parts that it drops.
        results, formulas = (
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
            for data_only in (True, False)
        )

    def rows_of(title: str) -> Iterator[Row]:
        return _sheet_rows(path, results[title], formulas[title])

    fits = {}
    for sheet in results.worksheets:
        if sheet.sheet_state == "visible":
            start = [cells for _, cells in islice(rows_of(sheet.title), LOOKAHEAD)]
            fits[sheet.title] = find_header(start, expected)[1][0] if start else -1
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and fits[best[0]] > 0:
        raise malformed(path, f"the sheets {quoted(best)} all hold such a table. Keep one.")
    if merged := _merged_ranges(results[best[0]]):
        return _unmerged(rows_of(best[0]), merged, expected)
    return rows_of(best[0])


def _merged_ranges(sheet: Any) -> list[_Range]:
    """Reads the merged cells from the XML: openpyxl's read-only mode does not list them."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        references = _MERGED.findall(source.read())
    return [_Range(*range_boundaries(reference.decode())) for reference in references]


def _unmerged(
    rows: Iterator[Row], merged: list[_Range], expected: Collection[str]
) -> Iterator[Row]:
    """Below the header, gives each named column what a merged cell shows across it."""
    start = list(islice(rows, LOOKAHEAD))
    at, _ = find_header([cells for _, cells in start], expected)
    yield from start[: at + 1]
    named = [
        column for _, cells in start[at : at + 1] for column, n in enumerate(cells) if n.strip()
    ]
    starting_in = defaultdict(list)
    for each in merged:
        starting_in[each.top].append(each)
    covering: list[tuple[_Range, str]] = []
    for number, cells in chain(start[at + 1 :], rows):
        covering = [(each, text) for each, text in covering if each.bottom >= number]
        # A note across the table is no row of equal values.
        if sum(bool(cell.strip()) for cell in cells) > 1 or covering:
            covering += [
                (r, cells[r.left - 1]) for r in starting_in[number] if r.left <= len(cells)
            ]
        cells += [""] * (max(named, default=0) + 1 - len(cells))
        for each, text in covering:
            for column in named:
                if each.left <= column + 1 <= each.right:
                    cells[column] = text
        yield number, cells


def _sheet_rows(path: Path, results: Any, formulas: Any) -> Iterator[Row]:
    results.reset_dimensions()  # Some programs state them wrongly.
    formulas.reset_dimensions()
    both = zip(results.iter_rows(), formulas.iter_rows(), strict=True)
    for number, (row, as_typed) in enumerate(both, start=1):
        for cell, typed in zip(row, as_typed, strict=True):
            if typed.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise malformed(
                    path,
                    f"the formula in {typed.coordinate} has no stored result. "
                    "Open the file in a spreadsheet, and save it again.",
                )
        if is_filled(cells := list(map(_cell_text, row))):
            yield number, cells


def _cell_text(cell: Any) -> str:
    text = _text(cell.value)
    if type(cell.value) is not int or not re.fullmatch("00+", cell.number_format):
        return text
    padded = _PaddedNumber(text)
    padded.shown = text.zfill(len(cell.number_format))
    return padded


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)
