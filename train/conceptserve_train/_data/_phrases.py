"""Reads the file of `--concept-texts`: a phrase on each line, perhaps under a class's heading."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conceptserve_dataio._tables import is_workbook, name_key, open_text, tidy_name, workbook_rows
from conceptserve_runtime._bundle import GROUP_SEPARATOR
from conceptserve_runtime._common import InvalidInputError, quoted, read_file, suggestion

_log = logging.getLogger(__name__)
_MOST_PHRASES, _LONGEST_LINE = 5000, 400
_LIST_MARK = re.compile(r"^([-*\N{BULLET}]|\d{1,4}[.)])\s+")
_HEADER = re.compile(r"(concept|phrase|text|name|concept[ _]text)s?:?", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f]")
_EVERY_CLASS = ("*", "all")


@dataclass(frozen=True)
class Phrase:
    """A concept's `name`, the `text` that is scored for it, and the classes that it speaks for."""

    name: str
    text: str
    classes: list[int] = field(default_factory=list)


def read_phrases(path: Path, classes: Sequence[str], encoding: str | None) -> list[Phrase]:
    """Reads lines of `PHRASE`, `NAME = PHRASE` and `[CLASS]`. A repeated phrase counts once."""
    phrases: dict[str, Phrase] = {}
    owners: list[int] = []
    for number, line in _lines(path, encoding):
        if line.startswith("[") and line.endswith("]"):
            owners = _class_named(line[1:-1], classes, f"{path}, line {number}")
            continue
        name, equals, text = map(str.strip, f"{line} ".partition(" = "))
        # A column's name, such as has_wing_color::brown, reads better as words.
        text = (
            text
            if equals
            else " ".join(name.replace(GROUP_SEPARATOR, " ").replace("_", " ").split())
        )
        if not any(map(str.isalnum, text)) or name.startswith(("=", GROUP_SEPARATOR)):
            raise _invalid(f"{path}, line {number}: {quoted(line)} is not PHRASE or NAME = PHRASE.")
        phrase = phrases.setdefault(name_key(name), Phrase(name, text))
        if name_key(phrase.text) != name_key(text):
            raise _invalid(f"{path}, line {number}: {quoted(name)} has another phrase above.")
        phrase.classes.extend(owner for owner in owners if owner not in phrase.classes)
        if len(phrases) > _MOST_PHRASES:
            raise _invalid(f"{path} has more than {_MOST_PHRASES:,} phrases, which is the limit.")
    if not phrases:
        raise _invalid(f"{path} holds no phrase. Write one on each line.")
    _warn_of_class_names([phrase.text for phrase in phrases.values()], classes)
    return list(phrases.values())


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    """The lines that say something, without what a list or a spreadsheet puts around them."""
    if is_workbook(content := read_file(path)):
        rows = workbook_rows(path, content, ())
        lines: Iterator[tuple[int, str]] = ((n, _one_cell(path, n, cells)) for n, cells in rows)
    else:
        lines = enumerate(open_text(path, content, encoding), start=1)
    is_first = True
    for number, raw in lines:
        if len(raw) > _LONGEST_LINE:
            raise _invalid(
                f"{path}, line {number} has over {_LONGEST_LINE} characters. Write one short "
                "phrase on each line."
            )
        line = _LIST_MARK.sub("", tidy_name(raw.strip().rstrip("\x1a,;\t")))
        if control := _CONTROL.search(line):
            raise _invalid(f"{path}, line {number} has the control character {control[0]!r}.")
        if len(line) > 1 and line[0] + line[-1] in ('""', "''", "“”"):
            line = line[1:-1].replace('""', '"').strip()
        if line and not line.startswith("#"):
            if not (is_first and _HEADER.fullmatch(line)):
                yield number, line
            is_first = False


def _one_cell(path: Path, number: int, cells: Sequence[str]) -> str:
    if len(filled := [cell for cell in cells if cell.strip()]) > 1:
        raise _invalid(f"{path}, row {number} has {len(filled)} cells. Keep one column of phrases.")
    return "".join(filled)


def _class_named(name: str, classes: Sequence[str], where: str) -> list[int]:
    found = [at for at, each in enumerate(classes) if each == name.strip()]
    found = found or [at for at, each in enumerate(classes) if _spoken(each) == _spoken(name)]
    if not found and name_key(name) not in _EVERY_CLASS:
        hint = suggestion(name, classes, f"Its classes are {quoted(classes, 400)}.")
        raise _invalid(f"{where}: the data has no class {quoted(name.strip())}. {hint}")
    return found


def _warn_of_class_names(texts: Sequence[str], classes: Sequence[str]) -> None:
    names = [f" {spoken} " for name in classes if len(spoken := _spoken(name)) > 2]
    if naming := [t for t in texts if any(name in f" {_spoken(t)} " for name in names)]:
        _log.warning(
            "%d phrase(s) name a class, such as %s. Such a concept gives the answer away, and "
            "explains nothing.",
            *(len(naming), quoted(naming[0])),
        )


def _spoken(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_PHRASES")
