"""What the text in a cell, or in a whole column, stands for."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from conceptserve_dataio._tables import Column, as_number, name_key
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import Floats, quoted

_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uid|uuid|mrn)$|[a-z]I[dD]$")
# Below this many values, a column of distinct ones may just belong to a very small table.
_FEW_VALUES = 6
MOST_CATEGORIES = 256
#: What people type in a cell that has no value.
GAP_SIGNS = {"?", "-", "--", ".", "n.a."}


def is_truth(text: str) -> bool:
    """Whether `text` is 0, 1, yes, no or the like."""
    return as_number(text) in (0, 1)


def refuse_id(column: Column, advice: str) -> None:
    """Refuses a column that names rows or people, where categories are wanted."""
    distinct, rows = len(column.known), column.count(column.known)
    mostly_distinct = distinct > _FEW_VALUES and distinct > rows / 2
    named_as_id = distinct > 2 and _ID_NAME.search(column.name)
    if mostly_distinct or named_as_id or distinct > MOST_CATEGORIES:
        raise column.error(
            f"it looks like an id, with {distinct} different values in {rows} rows. {advice}",
            "ID_LIKE_COLUMN",
        )


def refuse_respelling(column: Column) -> None:
    """Refuses "Big" beside "big", which would silently be two. Genotypes "Aa" and "aa" are."""
    first_spelling: dict[str, str] = {}
    for value in column.known:
        if len(value) > 2 and (first := first_spelling.setdefault(name_key(value), value)) != value:
            rarer, other = sorted((value, first), key=lambda text: column.count([text]))
            problem = f"{quoted(rarer)} is {quoted(other)} in other rows. Use one spelling."
            raise column.cell_error(rarer, problem, "SPELLING_DIFFERS")


def in_order(values: Collection[str]) -> list[str]:
    """Sorts values: by size if all are numbers, and else by name."""
    amounts = {text: amount for text in values if (amount := as_number(text)) is not None}
    by_name = sorted(values)
    return sorted(by_name, key=amounts.__getitem__) if len(amounts) == len(values) else by_name


def member_names(column: Column) -> list[str]:
    """Returns `column::value` for each value of a text column, in order."""
    refuse_respelling(column)
    return [column.name + GROUP_SEPARATOR + value for value in in_order(column.known)]


def one_hot(column: Column, members: Sequence[str]) -> Floats:
    """Encodes a column as [N, members], with NaN where the cell is empty."""
    by_value = [[value == m if value else np.nan for m in members] for value in column.values]
    return column.per_row(by_value, np.float32)
