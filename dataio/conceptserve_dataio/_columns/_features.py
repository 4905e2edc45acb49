"""The input columns of a table with no images: numbers, categories, and what is neither."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from conceptserve_dataio._tables import Column, Table, as_number, is_ambiguous
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import Floats, quoted
from conceptserve_runtime._inputs import NO_MISSING_VALUES, is_missing_number, is_missing_text
from ._cells import member_names, one_hot, refuse_id

_NUMBER = r"[+-]?\d[\d.,]*"
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d.*"
_DAY = (
    rf"\d{{4}}[-/]\d\d|\d{{1,4}}([-/.]) ?\d{{1,2}}\1 ?\d{{1,4}}"
    rf"|(?:\d{{1,2}}\.?[- ]?)?{_MONTH}[- ]?(?:\d{{1,2}},? )?\d{{2,4}}"
)
_LONGEST = 60

# Each form's name, pattern and remedy.
_FORMATS = (
    (
        "dates or times",
        rf"(?:{_DAY})(?:[T ]{_CLOCK})?|{_CLOCK}",
        "Turn each into a number that means the same next year, such as days since admission.",
    ),
    (
        "limits",
        rf"(?:[<>]=?|[≤≥~]) ?{_NUMBER}",
        "Write the number that should stand for it, or leave the cell empty.",
    ),
    (
        "numbers with a unit",
        rf"{_NUMBER} ?(?:[%‰°$€£]\w?|[^\W\d_][^\s\d]*\d?)|[$€£] ?{_NUMBER}",
        "Write the numbers alone, all in one unit, as callers will send them.",
    ),
)
_NEED = "is one of the model's features"
_LEAVE_OUT = "Take it out of --features, and leave it out with --ignore."
_LEAVE_EMPTY = "If the value is missing, leave the cell empty."
# With more numbers than this, text in a column is a slip and not a category.
_FEW_NUMBERS = 10
# More dates, or numbers with a unit, than this are no list of categories.
_FEW_FORMS = 6


def measurement_format(values: Sequence[str]) -> tuple[str, str] | None:
    """Describes measurements that would pass for categories, such as dates, and gives the remedy.

    Most values must have the format, plain numbers aside. Stages such as 2a and 2b have none.
    """
    texts = [value for value in values if as_number(value) is None]
    for name, pattern, advice in _FORMATS:
        fitting = [t for t in texts if len(t) < _LONGEST and re.fullmatch(pattern, t, re.I)]
        units = {re.sub(r"[\d\s.,+-]", "", text) for text in fitting}
        is_code = name == "numbers with a unit" and len(units) > 1 and min(map(len, units)) == 1
        if len(fitting) > len(texts) / 2 and not is_code:
            return f"it holds {name}, such as {quoted(fitting[0])}.", advice
    return None


def infer_feature_names(columns: Sequence[Column]) -> list[str]:
    """Names the features: one for a column of numbers, and one for each value of a text column."""
    names = []
    for column in columns:
        if all(map(is_missing_number, column.values)):
            raise column.error(f"no row has a value. {_LEAVE_OUT}", "EMPTY_COLUMN")
        if is_numeric(column):
            names.append(column.name)
            continue
        categories = column
        for gap in filter(is_missing_text, column.values):
            categories = categories.without(gap)
        if len(categories.values) > _FEW_FORMS and (form := measurement_format(categories.values)):
            raise column.error(" ".join(form), "INVALID_FEATURE_VALUE")
        refuse_id(categories, _LEAVE_OUT)
        names += member_names(categories)
    return names


def is_numeric(column: Column) -> bool:
    """Whether a column is meant to hold numbers, even if some of its cells do not."""
    values = [value for value in column.values if not is_missing_number(value)]
    numbers = [value for value in values if as_number(value) is not None]
    has_decimals = any("." in number or "," in number for number in numbers)
    is_measured = has_decimals or len(numbers) > _FEW_NUMBERS
    mostly = is_measured and len(numbers) > len(values) / 2
    return len(numbers) == len(values) or mostly or GROUP_SEPARATOR in column.name


def read_features(table: Table, feature_names: Sequence[str], *, allow_missing: bool) -> Floats:
    """Reads the features [N, F] in the order of `feature_names`. NaN is a missing value."""
    rows = np.empty((len(table), len(feature_names)), dtype=np.float32)
    categories: dict[str, dict[str, int]] = {}
    measured = [column for name in feature_names if (column := table.find(name))]

    def fill(positions: list[int], column: Column, values: Floats) -> None:
        rows[:, positions] = values
        if not allow_missing and (gaps := np.isnan(values[:, 0])).any():
            text = column.values[column.codes[gaps.argmax()]]
            problem = f"the value is missing. {NO_MISSING_VALUES}"
            raise column.cell_error(
                text, problem, "INVALID_FEATURE_VALUE" if text else "EMPTY_CELL"
            )

    for position, name in enumerate(feature_names):
        column_name, separator, value = name.partition(GROUP_SEPARATOR)
        if separator and not table.find(name):
            categories.setdefault(column_name, {})[value] = position
        else:
            column = table.require(name, _NEED)
            fill([position], column, measurements(column, measured)[:, None].astype(np.float32))
    for name, positions in categories.items():
        column = table.require(name, _NEED)
        fill(list(positions.values()), column, _categories(column, list(positions)))
    return rows


def feature_columns(table: Table, feature_names: Sequence[str]) -> list[Column]:
    """The columns that a model's features are read from, each once."""
    found = (table.find(n) or table.find(n.partition(GROUP_SEPARATOR)[0]) for n in feature_names)
    return list(dict.fromkeys(filter(None, found)))


def amounts_by_value(column: Column, beside: Sequence[Column]) -> list[float | None]:
    """Parses each distinct value. The others, or else the columns `beside`, settle 1,234."""
    marks = _decimal_marks(column, beside) if any(map(is_ambiguous, column.values)) else set()
    mark = marks.pop() if len(marks) == 1 else None
    return [as_number(value, mark) for value in column.values]


def ambiguities(column: Column, beside: Sequence[Column]) -> dict[str, str]:
    """The values such as 1,234 that nothing settles, each with what to tell the user."""
    doubtful = [value for value in column.values if is_ambiguous(value)]
    if not doubtful or len(marks := _decimal_marks(column, beside)) == 1:
        return {}
    point_is_doubtful = bool(marks) or _may_group_with_points(column)
    return {
        text: f"{quoted(text)} may have three decimals, or a thousands separator. "
        f"Write {text}0 or {text[:-4]}{text[-3:]}."
        for text in doubtful
        if point_is_doubtful or "," in text
    }


def _decimal_marks(column: Column, beside: Sequence[Column]) -> set[str]:
    return {*column.decimal_marks} or {mark for other in beside for mark in other.decimal_marks}


def measurements(column: Column, beside: Sequence[Column]) -> NDArray[np.float64]:
    """Reads a column [N] in which every cell must be a number, or missing."""
    for text, problem in ambiguities(column, beside).items():
        raise column.cell_error(text, problem, "AMBIGUOUS_NUMBER")
    amounts = amounts_by_value(column, beside)
    for text, amount in zip(column.values, amounts, strict=True):
        if amount is None and not is_missing_number(text):
            _, advice = measurement_format([text]) or ("", _LEAVE_EMPTY)
            problem = f"{quoted(text)} is not a finite number. {advice}"
            raise column.cell_error(text, problem, "INVALID_FEATURE_VALUE")
    return column.per_row(amounts, np.float64)


def _may_group_with_points(column: Column) -> bool:
    """Whether 1.200 may mean 1200: in a file with semicolons, or beside a value such as 950."""
    has_hundreds = any(
        len(text.lstrip("+-")) == 3 and text[-3:].isdecimal() for text in column.values
    )
    return column.delimiter == ";" or (column.delimiter is not None and has_hundreds)


def _categories(column: Column, members: Sequence[str]) -> Floats:
    for value in column.values:
        if value not in members and not is_missing_text(value):
            problem = f"the model was trained on {quoted(members, limit=400)}, not {quoted(value)}."
            raise column.cell_error(value, problem, "INVALID_FEATURE_VALUE")
    rows = one_hot(column, members)
    rows[~(rows == 1).any(axis=1)] = np.nan
    return rows
