"""Reads the table of `--ranges`: the values that each feature can have."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from conceptserve_dataio._columns import measurements, texts_of
from conceptserve_dataio._tables import name_key, read_table
from conceptserve_runtime._bundle import GROUP_SEPARATOR, AllowedRange
from conceptserve_runtime._common import Floats, InvalidInputError, quoted, suggestion
from conceptserve_runtime._inputs import outside

_log = logging.getLogger(__name__)
_COLUMNS = ("feature", "min", "max")


def read_ranges(
    path: Path, feature_names: Sequence[str], encoding: str | None
) -> dict[str, AllowedRange]:
    """Reads the columns `feature`, `min`, `max` and any `unit`. An empty cell is no limit."""
    numeric = {name_key(name): name for name in feature_names if GROUP_SEPARATOR not in name}
    if not feature_names:
        raise InvalidInputError(
            "--ranges limits features and measured concepts, and this model has neither.",
            reason="INVALID_SETTING",
        )
    table = read_table(path, _COLUMNS, None, encoding)
    feature, *limits = (table.require(name, "a table of ranges needs") for name in _COLUMNS)
    feature.require_filled("Name the feature.")
    lows, highs = (
        [None if np.isnan(value) else float(value) for value in measurements(column, limits)]
        for column in limits
    )
    units = texts_of(table.find("unit")) or [""] * len(table)

    ranges: dict[str, AllowedRange] = {}
    rows = zip(feature.row_numbers.tolist(), texts_of(feature), lows, highs, units, strict=True)
    for number, text, low, high, unit in rows:
        name = numeric.get(name_key(text))
        if name is None:
            hint = suggestion(text, numeric.values(), "Remove the row, or add it to --features.")
            problem = f"{quoted(text)} is not a numeric feature of the model, nor measured. {hint}"
        elif name in ranges:
            problem = f"{quoted(text)} has a range in an earlier row too."
        elif low is not None and high is not None and low > high:
            problem = f"the min of {quoted(text)}, {low:g}, is above its max, {high:g}."
        else:
            ranges[name] = AllowedRange(min=low, max=high, unit=unit)
            continue
        raise feature.error(problem, "INVALID_RANGE", row=str(number))
    return ranges


def warn_of_rows_outside(
    ranges: Mapping[str, AllowedRange], feature_names: Sequence[str], rows: Floats
) -> None:
    """Tells of training rows that the served model would refuse: a slip, or a wrong unit."""
    for name in filter(ranges.__contains__, feature_names):
        allowed = ranges[name]
        values = rows[:, feature_names.index(name)].tolist()
        if problems := [problem for value in values if (problem := outside(value, allowed))]:
            _log.warning(
                "WARNING: %d training rows are outside --ranges, and are trained on all the same. "
                "The first: %r %s",
                *(len(problems), name, problems[0]),
            )
