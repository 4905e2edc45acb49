"""One finding."""

from collections.abc import Iterable
from dataclasses import dataclass

from conceptserve_runtime._common import ConceptError

_MOST_ROWS_SHOWN = 12


@dataclass(frozen=True)
class Problem:
    """`message` says it all; the rest is for programs. Rows are numbered as in a spreadsheet."""

    reason: str
    message: str
    column: str | None = None
    rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, error: ConceptError, rows: Iterable[int] = ()) -> "Problem":
        """From what reading would raise at the first of `rows`."""
        stated = [int(error.metadata["row"])] if "row" in error.metadata else []
        numbers = tuple(map(int, rows)) or tuple(stated)
        others = f" Also {list_rows(numbers[1:])}." if numbers[1:] else ""
        return cls(error.reason, error.message + others, error.metadata.get("column"), numbers)


def list_rows(rows: Iterable[int]) -> str:
    """ "row 3", or "rows 3, 8 and 20 more"."""
    numbers = list(map(str, rows))
    more = len(numbers) - _MOST_ROWS_SHOWN
    listed = ", ".join(numbers[:_MOST_ROWS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return f"rows {listed}" if len(numbers) > 1 else f"row {listed}"
