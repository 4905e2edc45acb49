"""The `label` column: one class per row."""

import re
from collections.abc import Sequence

import numpy as np

from conceptserve_dataio._tables import Column, Table, as_number
from conceptserve_runtime._common import Indices, InvalidInputError, quoted, suggestion
from conceptserve_runtime._decision import ClassTask
from conceptserve_runtime._inputs import is_missing_number
from ._cells import in_order, refuse_respelling

_ONE_LABEL = "A task has one label per row, out of two or more classes."
_NOT_MULTI_LABEL = f"Multi-label targets are not supported. {_ONE_LABEL}"
_NO_GAPS = "Every row needs a label."
_LABEL_LIKE_NAME = re.compile(r"labels?(::.+|[ _]?\d+|_.+)", re.IGNORECASE)
_JOINER = re.compile(r",? and |[,+&\n]")
# More whole numbers than this, most of them rare, are a measurement and not class codes.
_MANY_NUMBERS = 20


def label_column(table: Table) -> Column:
    """Finds the `label` column, without checking its cells."""
    alike = [column.name for column in table.columns if _LABEL_LIKE_NAME.fullmatch(column.name)]
    if not table.find("label") and len(alike) > 1:
        raise InvalidInputError(
            f"{table.source} has the columns {quoted(alike)} and no 'label'. {_NOT_MULTI_LABEL}",
            reason="MULTI_LABEL_TARGET",
        )
    return table.require("label", "holds each row's class")


def infer_classes(column: Column) -> list[str]:
    """Checks the labels, and returns the classes: by value if they are numbers, else by name."""
    column.require_filled(_NO_GAPS)
    _refuse_missing(column)
    _refuse_multi_label(column)
    _refuse_graded(column)
    refuse_respelling(column)
    if len(column.values) < 2:
        raise column.error(f"every row is {quoted(column.values[0])}. {_ONE_LABEL}", "ONE_CLASS")
    return in_order(column.values)


def parts_of(label: str) -> list[str]:
    """Splits a label as if it listed classes. It may not: "Carcinoma, ductal" is one."""
    return [part.strip(" '\"") for part in _JOINER.split(label.strip("[]"))]


def read_labels(column: Column, classes: Sequence[str]) -> Indices:
    """Each row's position in `classes`."""
    column.require_filled(_NO_GAPS)
    positions = list(map(ClassTask(classes).parse_label, column.values))
    for value, position in zip(column.values, positions, strict=True):
        if position is None:
            hint = suggestion(value, classes, f"Its classes are {quoted(classes, limit=400)}.")
            problem = f"the model has no class {quoted(value)}. {hint}"
            raise column.cell_error(value, problem, "UNKNOWN_CLASS")
    return column.per_row(positions, np.int64)


def _refuse_missing(column: Column) -> None:
    for value in column.values:
        if is_missing_number(value) or value == "?":
            problem = (
                f"{quoted(value)} stands for a missing value. {_NO_GAPS} "
                "Delete these rows or, if it is a class, spell its name out."
            )
            raise column.cell_error(value, problem, "MISSING_LABEL")


def _refuse_graded(column: Column) -> None:
    amounts = {text: value for text in column.values if (value := as_number(text)) is not None}
    if len(amounts) < len(column.values):
        return
    advice = f"Graded targets are not supported: bin the values into named classes. {_ONE_LABEL}"
    for text, amount in amounts.items():
        if not amount.is_integer():
            raise column.cell_error(text, f"{text} is a graded value. {advice}", "GRADED_TARGET")
    if len(amounts) > max(_MANY_NUMBERS, len(column.codes) / 3):
        raise column.error(f"it holds {len(amounts)} different numbers. {advice}", "GRADED_TARGET")


def _refuse_multi_label(column: Column) -> None:
    classes = set(column.values)
    for value in column.values:
        listed = [part.strip() for part in re.split(r"[;|]", value)]
        joined = parts_of(value)
        is_list = value.startswith("[") or classes.issuperset(joined)
        if len(listed) > 1 or (len(joined) > 1 and is_list):
            problem = f"{quoted(value)} names several classes. {_NOT_MULTI_LABEL}"
            raise column.cell_error(value, problem, "MULTI_LABEL_TARGET")
