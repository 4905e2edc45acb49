"""A table held by column, each distinct text once so that it stays small; and its header."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import Indices, InvalidInputError, quoted, suggestion
from ._numbers import decimal_marks

_Scalar = TypeVar("_Scalar", bound=np.generic)

#: A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA_STARTS = ("=", "+", "-", "@")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c"))
#: A row's number as a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]
#: The header is among this many rows.
LOOKAHEAD = 50
_COUNTER_NAME = re.compile(
    r"^#?$|(^|[\W_])(?i:id|mrn|no|nr|number|index|row|case|patient|subject)\.?$|[a-z]I[dD]$"
)


def tidy_cell(text: str) -> str:
    """Strips spaces, invisible marks, and a spreadsheet's ways to say "this is text"."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    text = text.strip()
    if text.startswith("'") and text[1:].lstrip().startswith(FORMULA_STARTS):
        return text[1:].lstrip()
    return text[2:-1] if text.startswith('="') and text.find('"', 2) == len(text) - 1 else text


def tidy_name(text: str) -> str:
    """Cleans a column's name of line breaks and stray spaces."""
    return re.sub(" ?:: ?", "::", " ".join(tidy_cell(text).split()))


def name_key(text: str) -> str:
    """Returns a key that is the same for two spellings of one name."""
    return tidy_name(text).casefold()


def malformed(path: Path, problem: str) -> InvalidInputError:
    """Makes an error about a whole file."""
    return InvalidInputError(f"{path} cannot be read: {problem}", reason="TABLE_MALFORMED")


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table, in which row i holds `values[codes[i]]`.

    The values are stripped, and in order of first appearance.
    """

    name: str
    values: Sequence[str]
    codes: NDArray[np.unsignedinteger]
    source: Path
    # Each row's number as a spreadsheet shows it.
    row_numbers: Indices
    #: What separates the cells of its file; None in a workbook.
    delimiter: str | None

    @cached_property
    def known(self) -> list[str]:
        """The distinct values, without the empty one."""
        return [value for value in self.values if value]

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that its numbers show beyond doubt."""
        return decimal_marks(self.values)

    def without(self, value: str) -> "Column":
        """Returns the column without the rows that hold `value`."""
        code = self.values.index(value)
        kept = self.codes != code
        codes = self.codes[kept]
        values = [*self.values[:code], *self.values[code + 1 :]]
        codes -= codes > code
        return replace(self, values=values, codes=codes, row_numbers=self.row_numbers[kept])

    def rows_with(self, value: str) -> Indices:
        """The numbers of the rows that hold `value`."""
        rows: Indices = np.unique(self.row_numbers[self.codes == self.values.index(value)])
        return rows

    def per_row(self, by_value: Sequence[object], dtype: type[_Scalar]) -> NDArray[_Scalar]:
        """Spreads one item for each of `values` over the rows that hold that value."""
        rows: NDArray[_Scalar] = np.array(by_value, dtype=dtype)[self.codes]
        return rows

    def count(self, values: Iterable[str]) -> int:
        """How many rows hold one of `values`."""
        wanted = set(values)
        return int(self.per_row([value in wanted for value in self.values], np.bool_).sum())

    def require_filled(self, need: str) -> None:
        """Refuses the first empty cell; `need` says why."""
        if "" in self.values:
            raise self.cell_error("", f"the cell is empty. {need}", "EMPTY_CELL")

    def cell_error(self, value: str, problem: str, reason: str) -> InvalidInputError:
        """An error about the first cell that holds `value`."""
        return self.error(problem, reason, row=str(self.rows_with(value)[0]))

    def error(self, problem: str, reason: str, row: str = "") -> InvalidInputError:
        """An error about the whole column, or about its cell in that row."""
        metadata = ({"row": row} if row else {}) | {"column": self.name}
        where = f"{self.source}, row {row}" if row else self.source
        message = f"{where}, column {quoted(self.name)}: {problem}"
        return InvalidInputError(message, reason=reason, metadata=metadata)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length, found by name in any letter case."""

    source: Path
    columns: Sequence[Column]
    #: The table that its file holds, if cells were added to that.
    as_written: "Table | None" = None

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {name_key(column.name): column for column in self.columns}

    def find(self, name: str) -> Column | None:
        """The column of that name, if there is one."""
        return self._by_name.get(name_key(name))

    def require(self, name: str, need: str) -> Column:
        """The column of that name; `need` completes "..., which ..." in the error."""
        if column := self.find(name):
            return column
        names = [column.name for column in self.columns]
        hint = suggestion(name, names, f"Its columns are {quoted(names, limit=400)}.")
        raise InvalidInputError(
            f"{self.source} has no column {quoted(name)}, which {need}. {hint}",
            reason="MISSING_COLUMN",
            metadata={"column": name},
        )


def is_filled(cells: Sequence[str]) -> bool:
    """Whether any cell holds more than spaces."""
    return any(map(str.strip, cells))


def find_header(
    rows: Sequence[list[str]], expected: Collection[str]
) -> tuple[int, tuple[int, int]]:
    """Tells the header from titles above it: its position, its `expected` names, its width."""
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
    """Adds a cell for R's row numbers, and drops the # that NumPy writes before a header."""
    if not header:
        return header
    first, keys = header[0].lstrip().removeprefix("#"), set(map(name_key, expected))
    if name_key(first) in keys and name_key(header[0]) not in keys:
        header = [first, *header[1:]]
    return ["", *header] if _has_row_numbers(header, below) else header


def _has_row_numbers(header: list[str], below: Sequence[list[str]]) -> bool:
    """Whether rows start with an unnamed counter. Under `id`, the last name is likelier lost."""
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
