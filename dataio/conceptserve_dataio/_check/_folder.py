"""Lists every problem of a data folder at once, with the code that reads each column."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from conceptserve_dataio._columns import (
    MOST_CATEGORIES,
    Choice,
    choose_columns,
    concepts_of,
    frames,
    image_paths,
    infer_classes,
    infer_feature_names,
    is_truth,
    label_column,
    log_notices,
    measurements,
    stated_splits,
)
from conceptserve_dataio._datasets import infer_data, read_labels_table, sort_columns
from conceptserve_dataio._tables import Column, Table, as_number, name_key
from conceptserve_runtime._common import InvalidInputError, quoted
from ._problem import Problem, list_rows
from ._rows import check_rows

# Past this many different faults in a column, the column itself is the problem.
_MOST_FAULTS = 100
# A slip of the keyboard is this much rarer than the word that was meant.
_RARER = 3


def check_data(
    folder: Path,
    *,
    concepts: Choice = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> tuple[int, list[Problem]]:
    """Returns the number of rows, and the problems. The options are those of `read_data`."""
    problems: list[Problem] = []
    try:
        table = read_labels_table(folder, encoding, lambda e: problems.append(Problem.of(e)))
    except InvalidInputError as error:
        return 0, [*problems, Problem.of(error)]
    problems += check_reserved_columns(table, has_pictures=not features)
    try:
        inputs, candidates = sort_columns(table, features, ignore)
        chosen = choose_columns(candidates, concepts, encoding)
    except InvalidInputError as error:
        inputs, chosen = [], {}
        problems.append(Problem.of(error))
    problems += check_columns(inputs, chosen)
    problems += check_rows(table, has_pictures=not features)
    if not problems:
        try:  # Whatever passes here must train.
            infer_data(table, infer_classes(label_column(table)), inputs, chosen)
        except InvalidInputError as error:
            problems.append(Problem.of(error))
    log_notices(table, inputs, chosen, ignore)
    return len(table), list(dict.fromkeys(problems))


def check_reserved_columns(table: Table, *, has_pictures: bool) -> Iterator[Problem]:
    """Finds each label, split, path and frame that reading would refuse, and similar labels."""
    try:
        label = label_column(table)
        yield from _refused_cells(label, infer_classes)
        yield from _near_duplicates(label)
    except InvalidInputError as error:
        yield Problem.of(error)
    of_pictures = {"image": image_paths, "frame": frames} if has_pictures else {}
    for name, read in {"split": stated_splits, **of_pictures}.items():
        if column := table.find(name):
            yield from _refused_cells(column, read)


def check_columns(inputs: Sequence[Column], concepts: Iterable[Column]) -> Iterator[Problem]:
    """Finds each cell that reading would refuse, constant concepts, and similar spellings."""

    def read_input(column: Column) -> None:
        if infer_feature_names([column]) == [column.name]:
            measurements(column, inputs)

    for column in inputs:
        yield from _refused_cells(column, read_input)
    for column in concepts:
        yield from _refused_cells(column, concepts_of)
        yield from _constant(column)
        if len(column.known) <= MOST_CATEGORIES and not all(map(is_truth, column.known)):
            yield from _near_duplicates(column)


def _refused_cells(column: Column, read: Callable[[Column], object]) -> Iterator[Problem]:
    """Finds every refused value of a column, by reading it again without the last one."""
    for attempt in range(_MOST_FAULTS):
        try:
            read(column)
        except InvalidInputError as error:
            if "row" not in error.metadata:
                yield from [] if attempt else [Problem.of(error)]
                return
            at = column.row_numbers.searchsorted(int(error.metadata["row"]))
            value = column.values[column.codes[at]]
            yield Problem.of(error, column.rows_with(value))
            column = column.without(value)
            if column.values and error.reason not in ("GRADED_TARGET", "MULTI_LABEL_TARGET"):
                continue
        return


def _constant(column: Column) -> Iterator[Problem]:
    if len({as_number(value) if is_truth(value) else value for value in column.known}) == 1:
        problem = (
            f"the concept is constant: always {quoted(column.known[0])}. Nothing can learn it."
        )
        yield Problem.of(column.error(problem, "CONSTANT_CONCEPT"))


def _near_duplicates(column: Column) -> Iterator[Problem]:
    if len(column.known) > 4 * MOST_CATEGORIES:
        return
    letters = {value: re.sub(r"[\s_.'-]+", "", value.casefold()) for value in column.known}
    counts = {value: column.count([value]) for value in column.known}
    for rarer, other in combinations(sorted(column.known, key=counts.__getitem__), 2):
        same = letters[rarer] == letters[other] and as_number(rarer) is None
        is_rare = counts[rarer] * _RARER <= counts[other] or counts[rarer] == 1
        if not (same or (is_rare and _is_typo(letters[rarer], letters[other]))):
            continue
        if len(rarer) > 2 and name_key(rarer) != name_key(other):  # Reading refuses the rest.
            rows = tuple(column.rows_with(rarer).tolist())
            problem = (
                f"{quoted(rarer)} ({list_rows(rows)}) looks like a spelling of {quoted(other)}."
            )
            error = column.error(problem, "SIMILAR_SPELLING")
            yield Problem(error.reason, error.message, column.name, rows)


def _is_typo(one: str, other: str) -> bool:
    """Whether two words are about a letter apart. "grade 1" and "grade 2" are no typo."""
    if abs(len(one) - len(other)) > 1 or re.findall(r"\d", one) != re.findall(r"\d", other):
        return False
    common = sum(m.size for m in difflib.SequenceMatcher(None, one, other).get_matching_blocks())
    return common >= max(3, len(one) - 1, len(other) - 1)
