"""Lists every problem of a data folder at once."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from conceptserve_dataio._columns import (
    Choice,
    choose_columns,
    infer_classes,
    label_column,
    log_notices,
)
from conceptserve_dataio._datasets import infer_data, read_labels_table, sort_columns
from conceptserve_dataio._tables import Table
from conceptserve_runtime._common import InvalidInputError
from ._columns import check_columns, check_reserved_columns
from ._pictures import check_pictures
from ._problem import Problem
from ._splits import check_splits, splits_by_row


def check_data(
    folder: Path,
    *,
    concepts: Choice = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    encoding: str | None = None,
) -> tuple[int, list[Problem]]:
    """The number of rows, and the problems. The options are those of `read_data`."""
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
    problems += _check_rows(table, has_pictures=not features)
    if not problems:
        try:  # Whatever passes here must train.
            infer_data(table, infer_classes(label_column(table)), inputs, chosen)
        except InvalidInputError as error:
            problems.append(Problem.of(error))
    log_notices(table, inputs, chosen, ignore)
    return len(table), list(dict.fromkeys(problems))


def _check_rows(table: Table, *, has_pictures: bool) -> Iterator[Problem]:
    splits = splits_by_row(table)
    yield from check_splits(table, splits)
    if has_pictures and (images := table.find("image")):
        yield from check_pictures(table, images, splits)
