"""What the text in a cell, or in a whole column, stands for."""

import math
import re
from collections.abc import Sequence

import numpy as np

from conceptserve_dataio._table import Column
from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._corrections import TRUTH_WORDS
from conceptserve_runtime._schema import GROUP_SEPARATOR

_LARGEST = float(np.finfo(np.float32).max)
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|uid|uuid|mrn)$|[a-z]I[dD]$")
# Below this many values, a column of distinct ones may just belong to a very small table.
_FEW_VALUES = 6
_MOST_CATEGORIES = 256


def as_number(text: str) -> float | None:
    """The finite number in `text`; yes and no count as 1 and 0."""
    if (truth := TRUTH_WORDS.get(text.casefold())) is not None:
        return truth
    try:
        # float() reads "1_2" as 12.
        value = math.nan if "_" in text else float(text)
    except ValueError:
        return None
    return value if abs(value) <= _LARGEST else None


def is_truth(text: str) -> bool:
    """Whether `text` is 0, 1, yes, no or the like."""
    return as_number(text) in (0, 1)


def refuse_id(column: Column, advice: str) -> None:
    """Refuses a column that names rows or people, where categories are wanted."""
    distinct, rows = len(column.known), column.count(column.known)
    mostly_distinct = distinct > _FEW_VALUES and distinct > rows / 2
    named_as_id = distinct > 2 and _ID_NAME.search(column.name)
    if mostly_distinct or named_as_id or distinct > _MOST_CATEGORIES:
        raise column.error(
            f"it looks like an id, with {distinct} different values in {rows} rows. {advice}",
            "ID_LIKE_COLUMN",
        )


def member_names(column: Column) -> list[str]:
    """`column::value` for each value of a text column, sorted."""
    return [column.name + GROUP_SEPARATOR + value for value in sorted(column.known)]


def numbers(column: Column) -> Floats:
    """[N]: NaN where a cell holds no number."""
    return column.per_row([as_number(value) for value in column.values], np.float32)


def one_hot(column: Column, members: Sequence[str]) -> Floats:
    """[N, members]: NaN where the cell is empty."""
    by_value = [[value == m if value else np.nan for m in members] for value in column.values]
    return column.per_row(by_value, np.float32)
