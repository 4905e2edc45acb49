"""Numbers as people write them: 61.5, 61,5, 1.234,5, 1 234.5; and yes or no."""

import math
import re
from collections.abc import Iterable

import numpy as np

from conceptserve_runtime._common import TRUTH_WORDS

# Besides English, what a spreadsheet in another language writes for TRUE and FALSE.
_TRUTHS = {
    **TRUTH_WORDS,
    **dict.fromkeys(("y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1.0),
    **dict.fromkeys(("n", "falsch", "faux", "falso", "onwaar"), 0.0),
}
_LARGEST = float(np.finfo(np.float32).max)
_ZERO_DECIMALS = re.compile(r"(-?\d+)(?:(\.)0+|(,)00?)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUP_MARKS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}{_GROUP_MARKS}]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


def as_number(text: str, mark: str | None = None) -> float | None:
    """The finite number in `text`; yes and no count as 1 and 0.

    `mark`, the decimal mark, settles a text like 1,234. Without one it is read as a decimal.
    """
    if (truth := _TRUTHS.get(text.casefold())) is not None:
        return truth
    if is_ambiguous(text):
        return _read(text, mark or text[-4])
    value = _read(text, ".")
    return _read(text, ",") if value is None else value


def is_ambiguous(text: str) -> bool:
    """Whether the mark in `text` could separate decimals or thousands."""
    return bool(_EITHER_WAY.fullmatch(text))


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that these texts can only be read with."""
    marks: set[str] = set()
    for text in texts:
        if "," in text or ("." in text and ("." not in marks or text.count(".") > 1)):
            readable = [mark for mark in ".," if _read(text, mark) is not None]
            marks.update(readable if len(readable) == 1 else ())
    return marks


def without_zero_decimals(texts: list[str]) -> list[str]:
    """Turns 2.0 into 2 in a column of whole numbers: one empty cell makes pandas write them so."""
    matches = []
    for text in filter(None, texts):
        match = _ZERO_DECIMALS.fullmatch(text)
        if not match or is_ambiguous(text):
            return texts
        matches.append(match)
    # Among plain numbers, 1,0 may be a list of two.
    if 0 < sum(bool(match[3]) for match in matches) < len(matches):
        return texts
    whole = {match[0]: match[1] for match in matches}
    return [whole.get(text, text) for text in texts]


def _read(text: str, mark: str) -> float | None:
    text = text.replace("\N{MINUS SIGN}", "-")
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^\d+\-{mark}]", "", text)
    elif ("," if mark == "." else ".") in text:
        return None
    try:
        # float() reads "1_2" as 12.
        value = math.nan if "_" in text else float(text.replace(",", "."))
    except ValueError:
        return None
    return value if abs(value) <= _LARGEST else None
