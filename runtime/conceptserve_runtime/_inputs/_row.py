"""The row input: from named values to the numbers that a table model's encoder takes."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from conceptserve_runtime._bundle import GROUP_SEPARATOR, AllowedRange, FeatureRange
from conceptserve_runtime._common import (
    TRUTH_WORDS,
    Flags,
    Floats,
    Inputs,
    InvalidInputError,
    quoted,
    same_name,
    same_value,
    suggestion,
)
from ._kind import InputKind, Prepared

#: None is a missing value.
FeatureValue = bool | float | str | None
Features = Mapping[str, FeatureValue] | Iterable[tuple[str, FeatureValue]]

NO_MISSING_VALUES = (
    "This model needs a finite number or a category for every feature: only a model that "
    "`conceptserve train` made with imputation takes missing values."
)

# What stands for a missing value, in lower case. Among categories, NA may well be one of them.
_MISSING_TEXT = {"", "null"}
_MISSING_NUMBER = {*_MISSING_TEXT, "na", "n/a", "nan", "#n/a", "<na>"}
_LARGEST = float(np.finfo(np.float32).max)


def is_missing_number(given: FeatureValue) -> bool:
    """Whether this is no value, in a numeric feature."""
    if isinstance(given, str):
        return given.strip().casefold() in _MISSING_NUMBER
    return given is None or (isinstance(given, float | np.floating) and math.isnan(given))


def is_missing_text(given: FeatureValue) -> bool:
    """Whether this is no value, in a feature of categories. pandas leaves a float NaN there."""
    if isinstance(given, str):
        return given.strip().casefold() in _MISSING_TEXT
    return is_missing_number(given)


class RowInput(InputKind):
    """A row of a table. Among `feature_names`, a text column is one-hot as `column::value`.

    With `allow_missing`, a missing value becomes NaN, for the encoder to impute. A number outside
    the `min` and `max` of its `ranges` is refused.
    """

    name, noun, dtype = "features", "features", np.float32

    def __init__(
        self,
        feature_names: Sequence[str],
        *,
        allow_missing: bool = False,
        ranges: Mapping[str, FeatureRange] | None = None,
    ) -> None:
        self.shape, self.allows_missing = [len(feature_names)], allow_missing
        self.row_width = len(feature_names)
        self._positions = {name: position for position, name in enumerate(feature_names)}
        self._categories: dict[str, dict[str, int]] = {}
        for name, position in self._positions.items():
            column, separator, value = name.partition(GROUP_SEPARATOR)
            if separator:
                self._categories.setdefault(column, {})[value] = position
        self._names = dict.fromkeys([*self._positions, *self._categories])
        self._ranges = ranges or {}
        self._usual = np.full((2, len(feature_names)), [[-np.inf], [np.inf]], np.float32)
        for name, limits in self._ranges.items():
            self._usual[:, self._positions[name]] = limits.refer_below, limits.refer_above

    @property
    def fields(self) -> dict[str, Any]:
        return {"feature_names": tuple(self._positions), "allow_missing": self.allows_missing}

    def prepare(
        self, given: Features, frame: int | None, max_pixels: int, max_bytes: int | None
    ) -> Prepared:
        row = self.row(given)
        return Prepared(row, hashlib.sha256(row.tobytes()).hexdigest())

    def synthetic(self, count: int) -> Inputs:
        rows = np.random.default_rng(0).standard_normal((count, *self.shape), np.float32)
        if self.allows_missing:
            rows[-1, ::2] = np.nan
        return rows

    def describe(self) -> dict[str, Any]:
        return {"names": list(self._positions)}

    def summary(self) -> str:
        count = len({name.partition(GROUP_SEPARATOR)[0] for name in self._positions})
        return f"a row of {count} feature{'s' * (count != 1)}"

    def rows_of(self, inputs: Inputs) -> Floats:
        return inputs

    def far_outside(self, rows: Floats) -> Flags | None:
        return (rows < self._usual[0]) | (rows > self._usual[1]) if self._ranges else None

    def row(self, features: Features) -> Floats:
        """Puts the values in order. All must be named: one left out may be a slip, not a gap."""
        row = np.zeros(len(self._positions), dtype=np.float32)
        unnamed = np.ones(len(row), dtype=bool)
        for spelt, given in features.items() if hasattr(features, "items") else features:
            if (name := same_name(spelt, self._names)) is None:
                hint = suggestion(str(spelt), self._names, "GetModel lists its features.")
                raise InvalidInputError(
                    f"This model has no feature {quoted(spelt)}. {hint}",
                    reason="UNKNOWN_FEATURE",
                    field="features",
                )
            if (position := self._positions.get(name)) is not None:
                row[position], unnamed[position] = self._number(name, given), False
            else:
                positions = list(self._categories[name].values())
                row[positions], unnamed[positions] = self._one_hot(name, given), False
        if unnamed.any():
            advice = " Name each, as null if it has no value." if self.allows_missing else ""
            raise InvalidInputError(
                f"These features are missing: {quoted(list(self.names_of(unnamed)), 600)}.{advice}",
                reason="MISSING_FEATURE",
                field="features",
            )
        return row

    def names_of(self, marked: Iterable[object]) -> tuple[str, ...]:
        """The features that are marked true; a column of categories once, by its own name."""
        names = dict.fromkeys(compress(self._positions, marked))
        for column, values in self._categories.items() if names else ():
            members = [column + GROUP_SEPARATOR + value for value in values]
            if all(member in names for member in members):
                names = dict.fromkeys(column if name in members else name for name in names)
        return tuple(names)

    def _one_hot(self, column: str, given: FeatureValue) -> list[bool] | float:
        values = self._categories[column]
        text = f"{given:.15g}" if isinstance(given, float) else str(given).strip()
        # A category may really be called "None" or "null", but only text can name it.
        is_named = isinstance(given, str) or not is_missing_text(given)
        if is_named and (value := same_value(text, values)) is not None:
            return [each == value for each in values]
        if is_missing_text(given):
            return self._missing(column)
        raise _invalid(
            column,
            f"cannot be {quoted(given)}. The model was trained on {quoted(list(values), 600)}.",
        )

    def _number(self, name: str, given: FeatureValue) -> float:
        if given is None or is_missing_number(given):
            return self._missing(name)
        if isinstance(given, str) and (word := given.strip().casefold()) in TRUTH_WORDS:
            return TRUTH_WORDS[word]
        try:
            value = float(given)
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        if not abs(value) <= _LARGEST:
            raise _invalid(name, f"must be a finite number, not {quoted(given)}.")
        if name in self._ranges and (problem := outside(value, self._ranges[name])):
            raise _invalid(name, problem, "FEATURE_OUT_OF_RANGE")
        return value

    def _missing(self, name: str) -> float:
        if not self.allows_missing:
            raise _invalid(name, f"has no value. {NO_MISSING_VALUES}")
        return math.nan


def outside(value: float, allowed: AllowedRange) -> str:
    """Says how a value breaks its limits, to follow the feature's name. Empty if it does not."""
    unit = f" {allowed.unit}".rstrip()
    # As the encoder sees them, so that a limit itself passes after a trip through float32.
    if allowed.min is not None and np.float32(value) < np.float32(allowed.min):
        return f"must be at least {allowed.min:g}{unit}, not {value:g}."
    if allowed.max is not None and np.float32(value) > np.float32(allowed.max):
        return f"must be at most {allowed.max:g}{unit}, not {value:g}."
    return ""


def _invalid(name: str, problem: str, reason: str = "INVALID_FEATURE_VALUE") -> InvalidInputError:
    return InvalidInputError(
        f"The feature {name!r} {problem}",
        reason=reason,
        field="features",
        metadata={"feature": name},
    )
