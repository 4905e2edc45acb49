"""A table held by column, each distinct text once, so that a large file stays small in memory."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._common import Indices, InvalidInputError, quoted, suggestion
from ._numbers import decimal_marks

_Scalar = TypeVar("_Scalar", bound=np.generic)

#: A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA_STARTS = ("=", "+", "-", "@")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u202a\u202c"))


def tidy_cell(text: str) -> str:
    """Without the spaces around it, invisible marks, and a spreadsheet's ways to say "text"."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    text = text.strip()
    if text.startswith("'") and text[1:].lstrip().startswith(FORMULA_STARTS):
        return text[1:].lstrip()
    return text[2:-1] if text.startswith('="') and text.find('"', 2) == len(text) - 1 else text


def tidy_name(text: str) -> str:
    """A column's name, with no line break or stray space within."""
    return re.sub(" ?:: ?", "::", " ".join(tidy_cell(text).split()))


def name_key(text: str) -> str:
    """The same for two spellings of one name."""
    return tidy_name(text).casefold()


def malformed(path: Path, problem: str) -> InvalidInputError:
    """An error about a whole file."""
    return InvalidInputError(f"{path} cannot be read: {problem}", reason="TABLE_MALFORMED")


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds `values[codes[i]]`. Values are stripped, and in order of first appearance."""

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
        """Those that its numbers show beyond doubt."""
        return decimal_marks(self.values)

    def without(self, value: str) -> "Column":
        """The rows that hold anything else."""
        code = self.values.index(value)
        kept = self.codes != code
        codes = self.codes[kept]
        values = [*self.values[:code], *self.values[code + 1 :]]
        codes -= codes > code
        return replace(self, values=values, codes=codes, row_numbers=self.row_numbers[kept])

    def rows_with(self, value: str) -> Indices:
        """The numbers of the rows that hold `value`."""
        rows: Indices = self.row_numbers[self.codes == self.values.index(value)]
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
        row = self.rows_with(value)[0]
        return InvalidInputError(
            f"{self.source}, row {row}, column {quoted(self.name)}: {problem}",
            reason=reason,
            metadata={"row": str(row), "column": self.name},
        )

    def error(self, problem: str, reason: str) -> InvalidInputError:
        """An error about the whole column."""
        return InvalidInputError(
            f"{self.source}, column {quoted(self.name)}: {problem}",
            reason=reason,
            metadata={"column": self.name},
        )


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length, found by name in any letter case."""

    source: Path
    columns: Sequence[Column]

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
