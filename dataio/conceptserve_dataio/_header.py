"""Tells the header from a title or notes above it."""

from collections.abc import Collection, Sequence
from statistics import median_low

from conceptserve_dataio._table import name_key

#: A row's number as a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]
#: The header is among this many rows.
LOOKAHEAD = 50


def is_filled(cells: Sequence[str]) -> bool:
    """Whether any cell holds more than spaces."""
    return any(map(str.strip, cells))


def find_header(
    rows: Sequence[list[str]], expected: Collection[str]
) -> tuple[int, tuple[int, int]]:
    """The header's position, and how good it is: its `expected` names, then its filled cells."""
    if not rows:
        return 0, (0, 0)
    keys = set(map(name_key, expected))
    matches = [len(keys.intersection(map(name_key, cells))) for cells in rows]
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    if any(matches):
        position = matches.index(max(matches))
    else:  # It will be refused; the first row of the usual width makes the best message.
        position = next(at for at, width in enumerate(widths) if width >= median_low(widths))
    return position, (matches[position], widths[position])
