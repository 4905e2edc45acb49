"""Turns named values into the row that a table model's encoder takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._corrections import TRUTH_WORDS
from conceptserve_runtime._errors import InvalidInputError, quoted, suggestion
from conceptserve_runtime._schema import GROUP_SEPARATOR

FeatureValue = bool | float | str

_LARGEST = float(np.finfo(np.float32).max)


class FeatureReader:
    """Reads rows for `feature_names`, in which a text column is one-hot as `column::value`."""

    def __init__(self, feature_names: Sequence[str]) -> None:
        self._positions = {name: position for position, name in enumerate(feature_names)}
        self._categories: dict[str, dict[str, int]] = {}
        for name, position in self._positions.items():
            column, separator, value = name.partition(GROUP_SEPARATOR)
            if separator:
                self._categories.setdefault(column, {})[value] = position

    def row(self, features: Mapping[str, FeatureValue]) -> Floats:
        """Every feature must be given: a default would silently change the answer."""
        row = np.full(len(self._positions), np.nan, dtype=np.float32)
        for name, given in features.items():
            if name in self._positions:
                row[self._positions[name]] = _number(name, given)
            elif name in self._categories:
                row[list(self._categories[name].values())] = 0
                row[self._category(name, given)] = 1
            else:
                hint = suggestion(
                    str(name), [*self._positions, *self._categories], "GetModel lists its features."
                )
                raise InvalidInputError(
                    f"This model has no feature {quoted(name)}. {hint}",
                    reason="UNKNOWN_FEATURE",
                    field="features",
                )
        if np.isnan(row).any():
            absent = (name for name, at in self._positions.items() if np.isnan(row[at]))
            columns = list(dict.fromkeys(name.partition(GROUP_SEPARATOR)[0] for name in absent))
            raise InvalidInputError(
                f"These features are missing: {quoted(columns, limit=600)}.",
                reason="MISSING_FEATURE",
                field="features",
            )
        return row

    def _category(self, column: str, given: FeatureValue) -> int:
        values = self._categories[column]
        text = f"{given:.15g}" if isinstance(given, float) else str(given).strip()
        if text in values:
            return values[text]
        alike = [at for value, at in values.items() if value.casefold() == text.casefold()]
        if len(alike) == 1:
            return alike[0]
        raise InvalidInputError(
            f"The feature {column!r} cannot be {quoted(given)}. "
            f"The model was trained on {quoted(list(values), limit=600)}.",
            reason="INVALID_FEATURE_VALUE",
            field="features",
            metadata={"feature": column},
        )


def _number(name: str, given: FeatureValue) -> float:
    if isinstance(given, str) and (word := given.strip().casefold()) in TRUTH_WORDS:
        return TRUTH_WORDS[word]
    try:
        value = float(given)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not abs(value) <= _LARGEST:
        raise InvalidInputError(
            f"The feature {name!r} must be a finite number, not {quoted(given)}.",
            reason="INVALID_FEATURE_VALUE",
            field="features",
            metadata={"feature": name},
        )
    return value
