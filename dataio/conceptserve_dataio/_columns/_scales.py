"""Fits the scales of a number label and of measured concepts to the training rows."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._bundle import GROUP_SEPARATOR, Measure, Schema
from conceptserve_runtime._common import Floats, InvalidInputError, quoted
from conceptserve_runtime._decision import Labels

#: Stands in until the rows are read, which does not depend on a scale.
UNFITTED = Measure(values=(0, 1), levels=(0, 1))
# A number's points are evenly spaced if it is normal, and follow it if it is skewed.
_POINT_SHARES = (0, *map(NormalDist().cdf, np.linspace(-2.7, 2.7, 30).tolist()), 1)
# So many of the rows, at each end, share so much of the levels. One slip then squeezes no others.
_TAIL_SHARE, _TAIL_LEVEL = 0.01, 0.03
# A concept whose median is nearer than this to an end of its range is levelled by rank.
_SKEWED = 0.2


def measured_columns(
    table: Table, candidates: Sequence[Column], names: Iterable[str]
) -> list[Column]:
    """Finds the columns that --measured names."""
    columns = [table.require(name, "--measured names") for name in names if name.strip()]
    for column in columns:
        if column not in candidates:
            problem = "--measured names concepts, and this is an input, the label, or ignored."
            raise column.error(problem, "INVALID_COLUMN_CHOICE")
        if GROUP_SEPARATOR in column.name:
            problem = f"a measured concept stands alone, so its name has no {GROUP_SEPARATOR}."
            raise column.error(problem, "INVALID_COLUMN_CHOICE")
    return list(dict.fromkeys(columns))


def fit_scales(schema: Schema, labels: Labels, concepts: Floats) -> Schema:
    """Returns the schema with the scales that these training rows give."""
    measured = {
        name: _measure(name, concepts[:, schema.concept_index[name]]) for name in schema.measured
    }
    classes = _points(labels) if schema.task == "number" else schema.classes
    return Schema(**schema.model_dump() | {"classes": classes, "measured": measured})


def _points(labels: Labels) -> list[str]:
    points = np.unique(np.quantile(labels.astype(np.float32), _POINT_SHARES, method="nearest"))
    if len(points) < 2:
        raise _constant("The label", points)
    return [np.format_float_positional(point + 0, trim="-") for point in points]


def _measure(name: str, amounts: Floats) -> Measure:
    known = amounts[~np.isnan(amounts)]
    if len(np.unique(known)) < 2:
        raise _constant(f"The measured concept {quoted(name)}", known)
    low, median, high = np.quantile(known, [_TAIL_SHARE, 0.5, 1 - _TAIL_SHARE])
    is_skewed = min(median - low, high - median) < _SKEWED * (high - low)
    shares = np.linspace(_TAIL_SHARE, 1 - _TAIL_SHARE, 9 if is_skewed else 2)
    values = np.quantile(known, [0, *shares, 1], method="nearest")
    levels = np.r_[0, np.linspace(_TAIL_LEVEL, 1 - _TAIL_LEVEL, len(shares)), 1]
    # Equal values share one level.
    distinct, places = np.unique(values, return_inverse=True)
    levels = np.bincount(places, levels) / np.bincount(places)
    levels = (levels - levels[0]) / (levels[-1] - levels[0])
    return Measure(
        values=tuple(float(str(value)) for value in distinct), levels=tuple(levels.round(6))
    )


def _constant(what: str, values: Floats) -> InvalidInputError:
    found = f"is always {values[0]:g}" if len(values) else "has no value"
    return InvalidInputError(
        f"{what} {found} in the training rows, so nothing can learn it.", reason="CONSTANT_NUMBER"
    )
