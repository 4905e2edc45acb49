"""Measurements that are not written as plain numbers, and so would pass for categories."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from conceptserve_dataio._tables import as_number

_NUMBER = r"[+-]?\d[\d.,]*"
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d.*"
_DAY = (
    rf"\d{{4}}[-/]\d\d|\d{{1,4}}([-/.]) ?\d{{1,2}}\1 ?\d{{1,4}}"
    rf"|(?:\d{{1,2}}\.?[- ]?)?{_MONTH}[- ]?(?:\d{{1,2}},? )?\d{{2,4}}"
)
_LONGEST = 60

# Each form's name, pattern and remedy.
_FORMS = (
    (
        "dates or times",
        rf"(?:{_DAY})(?:[T ]{_CLOCK})?|{_CLOCK}",
        "Turn each into a number that means the same next year, such as days since admission.",
    ),
    (
        "limits",
        rf"(?:[<>]=?|[≤≥~]) ?{_NUMBER}",
        "Write the number that should stand for it, or leave the cell empty.",
    ),
    (
        "numbers with a unit",
        rf"{_NUMBER} ?(?:[%‰°$€£]\w?|[^\W\d_][^\s\d]*\d?)|[$€£] ?{_NUMBER}",
        "Write the numbers alone, all in one unit, as callers will send them.",
    ),
)


class Form(NamedTuple):
    """How a column's values are written, and what to do about it."""

    name: str
    example: str
    advice: str


def measurement_form(values: Sequence[str]) -> Form | None:
    """The form that most values have, plain numbers aside. Stages such as 2a and 2b have none."""
    texts = [value for value in values if as_number(value) is None]
    for name, pattern, advice in _FORMS:
        fitting = [t for t in texts if len(t) < _LONGEST and re.fullmatch(pattern, t, re.I)]
        units = {re.sub(r"[\d\s.,+-]", "", text) for text in fitting}
        is_code = name == "numbers with a unit" and len(units) > 1 and min(map(len, units)) == 1
        if len(fitting) > len(texts) / 2 and not is_code:
            return Form(name, fitting[0], advice)
    return None
