"""Finds a name that a caller spelt a little differently."""

import unicodedata
from collections.abc import Collection

TRUTH_WORDS = {
    **dict.fromkeys(("present", "yes", "true"), 1.0),
    **dict.fromkeys(("absent", "no", "false"), 0.0),
}
# No name is this long, and normalising megabytes of accents takes minutes.
_LONGEST = 1000


def composed(text: str) -> str:
    """Joins each accent with its letter (NFC), as is done when a data folder is read."""
    return unicodedata.normalize("NFC", text) if len(text) <= _LONGEST else text


def same_name(name: object, known: Collection[str]) -> str | None:
    """Finds the known name that differs at most in how its accents are stored."""
    if not isinstance(name, str):
        return None
    if name in known:
        return name
    if name.isascii():
        return None
    wanted = composed(name)
    return next((each for each in known if composed(each) == wanted), None)


def same_value(text: str, known: Collection[str]) -> str | None:
    """Finds the same name, or else the only known value that also differs in letter case."""
    if (exact := same_name(text, known)) is not None:
        return exact
    wanted = composed(text).casefold()
    alike = [each for each in known if composed(each).casefold() == wanted]
    return alike[0] if len(alike) == 1 else None
