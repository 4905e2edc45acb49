"""Tells the header from a title or notes above it, and makes it fit the rows below."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from statistics import median_low

from ._table import name_key, tidy_name

#: A row's number as a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]
#: The header is among this many rows.
LOOKAHEAD = 50
_COUNTER_NAME = re.compile(
    r"^#?$|(^|[\W_])(?i:id|mrn|no|nr|number|index|row|case|patient|subject)\.?$|[a-z]I[dD]$"
)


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
        best = [at for at, count in enumerate(matches) if count == max(matches)]
        # A comment may list the columns too.
        position = next((at for at in best if not rows[at][0].lstrip().startswith("#")), best[0])
    else:  # It will be refused; the first row of the usual width makes the best message.
        position = next(at for at, width in enumerate(widths) if width >= median_low(widths))
    return position, (matches[position], widths[position])


def complete_header(
    header: list[str], below: Sequence[list[str]], expected: Collection[str]
) -> list[str]:
    """With a cell for R's row numbers, and without the # that NumPy writes before it."""
    if not header:
        return header
    first, keys = header[0].lstrip().removeprefix("#"), set(map(name_key, expected))
    if name_key(first) in keys and name_key(header[0]) not in keys:
        header = [first, *header[1:]]
    return ["", *header] if _has_row_numbers(header, below) else header


def _has_row_numbers(header: list[str], below: Sequence[list[str]]) -> bool:
    """Under a first column such as `id`, it is likelier that the last column lacks its name."""
    if not below or any(len(cells) != len(header) + 1 for cells in below):
        return False
    firsts = [cells[0].strip() for cells in below]
    if not all(first.isdecimal() and len(first) < 10 for first in firsts):
        return False
    numbers = list(map(int, firsts))
    # R keeps the numbers of the rows that a filter left.
    counts_up = all(a < b for a, b in pairwise(numbers)) and (len(numbers) > 3 or numbers[0] == 1)
    ends_filled = is_filled([cells[-1] for cells in below])
    return counts_up and ends_filled and not _COUNTER_NAME.search(tidy_name(header[0]))
