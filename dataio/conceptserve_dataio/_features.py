"""The input columns of a table with no images."""

from collections.abc import Sequence

import numpy as np

from conceptserve_dataio._cells import member_names, one_hot, refuse_id
from conceptserve_dataio._numbers import as_number, is_ambiguous
from conceptserve_dataio._table import Column, Table
from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._errors import quoted
from conceptserve_runtime._schema import GROUP_SEPARATOR

_NEED = "is one of the model's features"
_NO_GAPS = "Every row needs every feature."
# With more numbers than this, text in a column is a slip and not a category.
_FEW_NUMBERS = 10


def infer_feature_names(columns: Sequence[Column]) -> list[str]:
    """A column of numbers is one feature; a text column is one per value."""
    names = []
    for column in columns:
        column.require_filled(_NO_GAPS)
        numeric = sum(as_number(value) is not None for value in column.values)
        mostly_numeric = numeric > max(_FEW_NUMBERS, len(column.values) / 2)
        has_decimals = any(as_number(v) is not None and {*".,"} & {*v} for v in column.values)
        mostly_numeric |= has_decimals and numeric > len(column.values) / 2
        if numeric == len(column.values) or mostly_numeric or GROUP_SEPARATOR in column.name:
            names.append(column.name)
        else:
            refuse_id(column, "Take it out of --features, and leave it out with --ignore.")
            names += member_names(column)
    return names


def read_features(table: Table, feature_names: Sequence[str]) -> Floats:
    """[N, F] in the order of `feature_names`."""
    rows = np.empty((len(table), len(feature_names)), dtype=np.float32)
    categories: dict[str, dict[str, int]] = {}
    measured = [column for name in feature_names if (column := table.find(name))]
    for position, name in enumerate(feature_names):
        column_name, separator, value = name.partition(GROUP_SEPARATOR)
        if separator and not table.find(name):
            categories.setdefault(column_name, {})[value] = position
        else:
            rows[:, position] = measurements(table.require(name, _NEED), measured)
    for name, positions in categories.items():
        rows[:, list(positions.values())] = _categories(table.require(name, _NEED), list(positions))
    return rows


def measurements_by_value(column: Column, beside: Sequence[Column]) -> list[float | None]:
    """The number in each value. Those around it, or else the columns `beside`, settle 1,234."""
    doubtful = [value for value in column.values if is_ambiguous(value)]
    mark = None
    if doubtful:
        marks = column.decimal_marks or {mark for other in beside for mark in other.decimal_marks}
        if len(marks) == 1:
            (mark,) = marks
        elif unsettled := [value for value in doubtful if marks or "," in value]:
            text = unsettled[0]
            problem = (
                f"{quoted(text)} may have three decimals, or a thousands separator. "
                f"Write {text}0 or {text[:-4]}{text[-3:]}."
            )
            raise column.cell_error(text, problem, "AMBIGUOUS_NUMBER")
    return [as_number(value, mark) for value in column.values]


def measurements(column: Column, beside: Sequence[Column]) -> Floats:
    """[N], from a column in which every cell is a number."""
    column.require_filled(_NO_GAPS)
    values = column.per_row(measurements_by_value(column, beside), np.float32)
    if (missing := np.isnan(values)).any():
        text = column.values[column.codes[missing.argmax()]]
        problem = f"{quoted(text)} is not a finite number."
        raise column.cell_error(text, problem, "INVALID_FEATURE_VALUE")
    return values


def _categories(column: Column, members: Sequence[str]) -> Floats:
    column.require_filled(_NO_GAPS)
    for value in column.values:
        if value not in members:
            problem = f"the model was trained on {quoted(members, limit=400)}, not {quoted(value)}."
            raise column.cell_error(value, problem, "INVALID_FEATURE_VALUE")
    return one_hot(column, members)
