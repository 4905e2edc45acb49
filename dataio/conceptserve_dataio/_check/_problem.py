"""A problem of a data folder, as `conceptserve data check` reports it."""

from collections.abc import Iterable
from dataclasses import dataclass

from conceptserve_runtime._common import ConceptError

_MOST_ROWS_SHOWN = 12


@dataclass(frozen=True)
class Problem:
    """One problem. `message` is for people, the rest for programs; rows count as in Excel."""

    reason: str
    message: str
    column: str | None = None
    rows: tuple[int, ...] = ()

    @classmethod
    def of(cls, error: ConceptError, rows: Iterable[int] = ()) -> "Problem":
        """Converts the error that reading would raise at the first of `rows`."""
        stated = [int(error.metadata["row"])] if "row" in error.metadata else []
        numbers = tuple(map(int, rows)) or tuple(stated)
        others = f" Also {list_rows(numbers[1:])}." if numbers[1:] else ""
        return cls(error.reason, error.message + others, error.metadata.get("column"), numbers)


def list_rows(rows: Iterable[int]) -> str:
    """Formats row numbers, as in "row 3" or "rows 3, 8 and 20 more"."""
    numbers = list(map(str, rows))
    more = len(numbers) - _MOST_ROWS_SHOWN
    listed = ", ".join(numbers[:_MOST_ROWS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return f"rows {listed}" if len(numbers) > 1 else f"row {listed}"
