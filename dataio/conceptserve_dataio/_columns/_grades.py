"""Puts the grades of a label column in rising order."""

import re
from collections.abc import Callable, Sequence

from conceptserve_dataio._tables import Column, as_number, name_key, tidy_name
from conceptserve_runtime._common import InvalidInputError, quoted, suggestion

_NUMBERED = re.compile(r"([^\d<>≤≥-]*(?:-[^\d<>≤≥-]+)*)(\d+(?:\.\d+)?)\s*(.*)")
_ROMAN = re.compile(r"(.* |)(0|i{1,3}|iv|vi{0,3}|ix|x)([a-e]\d?|)")
_NUMERALS = ("0", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x")
# Only such endings have an order among grades of one number: 4a, 4b.
_SUBGRADE = re.compile(r"([a-e]\d?)?")
_LADDERS = (
    "none absent normal minimal mild moderate marked severe critical",
    "none very-low low medium intermediate moderate high very-high",
    "very-poor poor fair good very-good excellent",
    "negative neutral positive",
)

_Key = tuple[float, str]


def ordered_grades(column: Column, stated: Sequence[str]) -> list[str]:
    """Returns the grades that were `stated`, or else those of the column in their plain order."""
    if stated:
        return _as_stated(column, stated)
    for find in (_by_value, _by_number, _by_numeral, _by_word):
        keys = find(column.values)
        if keys and len(set(keys)) == len(keys):
            return [value for _, value in sorted(zip(keys, column.values, strict=True))]
    raise column.error(
        f"the order of the grades {quoted(sorted(column.values), limit=400)} cannot be told. If "
        "two are one grade, spell it alike. Else list them from the lowest, with --grades A,B,C.",
        "GRADE_ORDER_UNKNOWN",
    )


def _as_stated(column: Column, stated: Sequence[str]) -> list[str]:
    spelt = {name_key(value): value for value in column.values}
    grades = [spelt.get(name_key(name), tidy_name(name)) for name in stated]
    if len(set(grades)) < len(grades):
        raise InvalidInputError("--grades names a grade twice.", reason="INVALID_SETTING")
    for value in column.values:
        if value not in grades:
            hint = suggestion(value, grades, f"It lists {quoted(grades, limit=400)}.")
            problem = f"--grades does not list {quoted(value)}. {hint}"
            raise column.cell_error(value, problem, "UNKNOWN_CLASS")
    return grades


def _by_value(values: Sequence[str]) -> list[_Key] | None:
    keys = [(amount, "") for value in values if (amount := as_number(value)) is not None]
    return keys if len(keys) == len(values) else None


def _by_number(values: Sequence[str]) -> list[_Key] | None:
    return _by_pattern(values, _NUMBERED, float)


def _by_numeral(values: Sequence[str]) -> list[_Key] | None:
    return _by_pattern(values, _ROMAN, _NUMERALS.index)


def _by_pattern(
    values: Sequence[str], pattern: re.Pattern[str], read: Callable[[str], float]
) -> list[_Key] | None:
    """Orders names that all start alike, such as "Stage 2b", by their number and its ending."""
    parts = [match.groups() for value in values if (match := pattern.fullmatch(name_key(value)))]
    if len(parts) < len(values) or len({prefix.strip() for prefix, _, _ in parts}) > 1:
        return None
    numbers = [read(number) for _, number, _ in parts]
    keys = [(number, ending) for number, (_, _, ending) in zip(numbers, parts, strict=True)]
    is_plain = all(numbers.count(n) == 1 or _SUBGRADE.fullmatch(ending) for n, ending in keys)
    return keys if is_plain else None


def _by_word(values: Sequence[str]) -> list[_Key] | None:
    words = [re.sub("[ _]", "-", name_key(value)) for value in values]
    for ladder in map(str.split, _LADDERS):
        if set(words) <= set(ladder):
            return [(ladder.index(word), "") for word in words]
    return None
