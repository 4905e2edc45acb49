"""The `label` column, as each task reads it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from conceptserve_dataio._tables import Column, Table, as_number, name_key
from conceptserve_runtime._bundle import Schema, TaskName
from conceptserve_runtime._common import InvalidInputError, quoted, suggestion
from conceptserve_runtime._decision import NO_LABEL, TASKS, Labels, listed_labels, task_of
from conceptserve_runtime._inputs import is_missing_number
from ._cells import in_order, refuse_respelling
from ._features import measurement_format, measurements
from ._grades import ordered_grades

_TO_MULTI_LABEL = "If several can apply to a row, use --task multi-label"
_NO_GAPS = "Every row needs a label."
_LABEL_LIKE_NAME = re.compile(r"labels?(::.+|[ _]?\d+|_.+)", re.IGNORECASE)
_JOINER = re.compile(r",? and |[,+&\n]")
# More whole numbers than this, most of them rare, are a measurement and not class codes.
_MANY_NUMBERS = 20
_MOST_GRADES = 50


def label_column(table: Table) -> Column:
    """Finds the `label` column, without checking its cells."""
    alike = [column.name for column in table.columns if _LABEL_LIKE_NAME.fullmatch(column.name)]
    if not table.find("label") and len(alike) > 1:
        raise InvalidInputError(
            f"{table.source} has the columns {quoted(alike)} and no 'label'. {_TO_MULTI_LABEL}, "
            "and list them in one column `label`, as a;b.",
            reason="MULTI_LABEL_TARGET",
        )
    return table.require("label", "holds each row's class")


def parts_of(label: str) -> list[str]:
    """Splits a label as if it listed classes. It may not: "Carcinoma, ductal" is one."""
    return [part.strip(" '\"") for part in _JOINER.split(label.strip("[]"))]


class LabelReader:
    """Reads the label column of one task. This class reads one class for each row."""

    task: ClassVar[TaskName] = "class"

    def __init__(self, grades: Sequence[str] = ()) -> None:
        self._grades = grades

    @property
    def has_one_class(self) -> bool:
        """Whether rows can be grouped by their label."""
        return TASKS[self.task].has_one_class

    def classes(self, column: Column) -> list[str]:
        """Checks the labels, and returns the classes: by value if numbers, else by name."""
        self._check_single(column)
        _refuse_numbers(column)
        return in_order(column.values)

    def named_by(self, cell: str) -> list[str]:
        """The classes that one cell names."""
        return [cell] if cell else []

    def read(self, column: Column, schema: Schema, beside: Sequence[Column]) -> Labels:
        """Returns each row's label. The columns `beside` show the decimal mark."""
        column.require_filled(_NO_GAPS)
        return column.per_row(list(self._truths(column, schema)), np.int64)

    def _truths(self, column: Column, schema: Schema) -> Iterator[object]:
        task = task_of(schema)
        for value in column.values:
            try:
                yield task.truth(value)
            except InvalidInputError as error:
                problem = error.message.replace("This model", "the model", 1)
                raise column.cell_error(value, problem, error.reason) from None

    def _check_single(self, column: Column) -> None:
        column.require_filled(_NO_GAPS)
        _refuse_missing(column)
        _refuse_multi_label(column)
        refuse_respelling(column)
        if len(column.values) < 2:
            problem = f"every row is {quoted(column.values[0])}. A task needs two or more classes."
            raise column.error(problem, "ONE_CLASS")


class _GradeReader(LabelReader):
    task = "grade"

    def classes(self, column: Column) -> list[str]:
        self._check_single(column)
        if len(column.values) > _MOST_GRADES:
            raise column.error(
                f"it holds {len(column.values)} different values, and there can be {_MOST_GRADES} "
                "grades. For a measurement, use --task number.",
                "GRADED_TARGET",
            )
        return ordered_grades(column, self._grades)


class _MultiLabelReader(LabelReader):
    task = "multi-label"

    def classes(self, column: Column) -> list[str]:
        _refuse_missing(column)
        rows = np.bincount(column.codes, minlength=len(column.values)).tolist()
        counts: Counter[str] = Counter()
        for value, count in zip(column.values, rows, strict=True):
            counts.update(dict.fromkeys(self.named_by(value), count))
        usual = {name_key(name): name for name, _ in reversed(counts.most_common())}
        for value in column.values:
            for name in self.named_by(value):
                parts = parts_of(name)
                if name.casefold() == NO_LABEL:
                    problem = f"{quoted(value)} has {quoted(name)} beside other labels."
                    raise column.cell_error(value, problem, "INVALID_LABEL")
                if name.startswith("[") or (len(parts) > 1 and counts.keys() >= set(parts)):
                    problem = f"{quoted(name)} seems to list classes. Join them as a;b."
                    raise column.cell_error(value, problem, "INVALID_LABEL")
                if (other := usual[name_key(name)]) != name:
                    problem = f"{quoted(name)} is {quoted(other)} in other rows. Use one spelling."
                    raise column.cell_error(value, problem, "SPELLING_DIFFERS")
        if len(counts) < 2:
            named = f"only {quoted(min(counts))}" if counts else "no class"
            problem = f"it names {named}. A task needs two or more classes."
            raise column.error(problem, "ONE_CLASS")
        return in_order(counts)

    def named_by(self, cell: str) -> list[str]:
        return listed_labels(cell)

    def read(self, column: Column, schema: Schema, beside: Sequence[Column]) -> Labels:
        return column.per_row(list(self._truths(column, schema)), np.float32)


class _NumberReader(LabelReader):
    task = "number"

    def classes(self, column: Column) -> list[str]:
        """Checks the labels. The points come later, from the training rows: see `fit_scales`."""
        self._check(column)
        return ["0", "1"]

    def named_by(self, cell: str) -> list[str]:
        return []

    def read(self, column: Column, schema: Schema, beside: Sequence[Column]) -> Labels:
        self._check(column)
        return measurements(column, beside).astype(np.float32)

    def _check(self, column: Column) -> None:
        column.require_filled(_NO_GAPS)
        for value in column.values:
            if as_number(value) is None:
                advice = "Correct it, or delete the row."
                if (form := measurement_format([value])) and "empty" not in form[1]:
                    advice = form[1]
                problem = f"{quoted(value)} is not a number, which --task number needs. {advice}"
                raise column.cell_error(value, problem, "INVALID_LABEL")


_READERS = {r.task: r for r in (LabelReader, _GradeReader, _MultiLabelReader, _NumberReader)}


def label_reader(task: str, grades: Sequence[str] = ()) -> LabelReader:
    """Returns the reader of a task's labels."""
    if task not in _READERS:
        hint = suggestion(str(task), _READERS, f"It is one of {', '.join(_READERS)}.")
        raise InvalidInputError(
            f"There is no task {quoted(task)}. {hint}", reason="INVALID_SETTING"
        )
    if grades and task != _GradeReader.task:
        raise InvalidInputError(
            "--grades orders the classes of --task grade. Add that, or leave it out.",
            reason="INVALID_SETTING",
        )
    return _READERS[task](grades)


def _refuse_missing(column: Column) -> None:
    for value in column.known:
        if is_missing_number(value) or value == "?":
            problem = (
                f"{quoted(value)} stands for a missing value. {_NO_GAPS} "
                "Delete these rows or, if it is a class, spell its name out."
            )
            raise column.cell_error(value, problem, "MISSING_LABEL")


def _refuse_numbers(column: Column) -> None:
    amounts = {text: value for text in column.values if (value := as_number(text)) is not None}
    if len(amounts) < len(column.values):
        return
    advice = "For a measurement use --task number, and for ordered classes --task grade."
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
            problem = f"{quoted(value)} names several classes. {_TO_MULTI_LABEL}."
            raise column.cell_error(value, problem, "MULTI_LABEL_TARGET")
