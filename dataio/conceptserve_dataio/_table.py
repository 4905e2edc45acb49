"""A table held by column, each distinct text once, so that a large file stays small in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from conceptserve_runtime._arrays import Indices
from conceptserve_runtime._errors import InvalidInputError, quoted, suggestion

_Scalar = TypeVar("_Scalar", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Column:
    """Row i holds `values[codes[i]]`. Values are stripped, and in order of first appearance."""

    name: str
    values: Sequence[str]
    codes: NDArray[np.unsignedinteger]
    source: Path
    # Each row's number as a spreadsheet shows it.
    row_numbers: Indices

    @cached_property
    def known(self) -> list[str]:
        """The distinct values, without the empty one."""
        return [value for value in self.values if value]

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
        row = self.row_numbers[np.argmax(self.codes == self.values.index(value))]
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

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name.casefold(): column for column in self.columns}

    def find(self, name: str) -> Column | None:
        """The column of that name, if there is one."""
        return self._by_name.get(name.strip().casefold())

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
